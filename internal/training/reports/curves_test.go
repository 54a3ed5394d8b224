package reports

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/store/logs"
)

func TestThinningKeepsSpikesAndEnds(t *testing.T) {
	const count = 300_000
	var trace Trace
	for i := range count {
		value := map[int]float64{777: 50, 123_456: -50, 200_001: math.NaN()}[i] + math.Sin(float64(i))
		trace.Add(Point{Step: float64(i), Value: value}, "step")
	}
	points := trace.Points(500)
	var steps []float64
	for _, p := range points {
		steps = append(steps, p.Step)
	}
	if len(points) > 502 || len(points) < 200 || !slices.IsSorted(steps) || len(trace.points) > mostPoints {
		t.Errorf("%d points, of %d kept: %v", len(points), len(trace.points), steps)
	}
	for _, step := range []float64{0, 777, 123_456, 200_001, count - 1} {
		if !slices.Contains(steps, step) {
			t.Errorf("step %v is lost", step)
		}
	}
}

func TestCurvesGoOnFromATornLine(t *testing.T) {
	file, curves := logs.File{Path: filepath.Join(t.TempDir(), "reports")}, new(Curves)
	var text []byte
	for i, row := range []string{
		`{"epoch":0,"step":1,"loss":3,"val":{"acc":0.5},"note":"a"}`, `{"step":2,"epoch":0,"loss":"NaN"}`,
		`{"epoch":1,"step":0,"val":{"acc":0.7}}`,
	} {
		text = append(text, Record{Metrics: []byte(row), Time: time.Unix(int64(i+1), 0)}.Line()...)
	}
	read := func(data []byte) error {
		if err := os.WriteFile(file.Path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return curves.Read(file)
	}
	for _, end := range []int{20, len(text) - 5, len(text)} {
		if err := read(text[:end]); err != nil {
			t.Fatal(err)
		}
	}
	loss, accuracy := curves.Traces["loss"][0], curves.Traces["val/acc"][0]
	if len(curves.Names) != 2 || loss.Count != 2 || loss.Counter != "step" || loss.Last.Step != 2 ||
		!math.IsNaN(loss.Last.Value) {
		t.Errorf("%v, with %+v", curves.Names, loss)
	}
	if accuracy.Counter != "" || accuracy.Last != (Point{0, 3, 0.7, 2}) {
		t.Errorf("a step that starts again is no axis: %+v", accuracy)
	}
	if err := read(append(text, "{\"v\":2}\n"...)); err == nil || !strings.Contains(err.Error(), "newer Corral") {
		t.Error(err)
	}
}
