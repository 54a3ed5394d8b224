package search

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/spec"
)

//go:embed testdata/request.json
var sampleRequest string

func TestADriverTakesARecordedRequestAndRefusesANewerOne(t *testing.T) {
	written, _ := json.Marshal(request{
		Version: formatVersion, MaxTrials: 9, MaxDuration: spec.Duration(time.Hour), RetryFailed: true,
		Add: []Params{`{"x":1}`}, Cancel: []int{0},
	})
	if string(written) != sampleRequest {
		t.Errorf("it writes %s", written)
	}
	name := newName("requests")
	f, _ := folderOf(name)
	objective := Function(func(context.Context, *Trial, struct{}) (float64, error) { return 0, nil })
	e, err := Run(t.Context(), Options{Name: name, Config: Config{
		Engine: "benchmark", Objective: objective, Mode: "min", MaxTrials: 1, Output: io.Discard,
	}, Custom: func(ctx context.Context, _ Engine) error {
		if taken, err := f.deliver(ctx, []byte(`{"v":2,"stop":true}`)); taken || !strings.Contains(fmt.Sprint(err),
			"written by a newer Corral (format 2)") {
			t.Error(taken, err)
		}
		_, err := f.deliver(ctx, []byte(sampleRequest))
		return err
	}})
	if err != nil {
		t.Fatal(err)
	}
	r, err := f.record()
	if left, _ := os.ReadDir(f.file("requests")); err != nil || len(left) > 0 || r.MaxTrials != 9 ||
		r.MaxDuration != spec.Duration(time.Hour) || len(e.Trials) != 1 || e.Trials[0].State != Stopped {
		t.Errorf("got %+v and %+v, with %v left: %v", r, e.Trials, left, err)
	}
}
