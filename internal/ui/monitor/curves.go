package monitor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

const (
	maxSeries = 24
	// seriesPoints is how many points a series has at most, over all its attempts.
	seriesPoints = 2048
	// longRead is the size of reports above which a request gets a sample, instead of waiting for them all.
	longRead = 16 << 20
)

// A CurveQuery picks a rank's curves. With no Role, it is the first rank that has reported.
type CurveQuery struct {
	Role string
	Rank int
	// Usage asks for the rank's CPU, memory and GPU use in place of its metrics.
	Usage bool
	// Match, if set, must be in a metric's name, in any case.
	Match string
}

// Curves holds the first maxSeries of a rank's series that match. Total counts all that match.
type Curves struct {
	Role   string   `json:"role"`
	Rank   int      `json:"rank"`
	Total  int      `json:"total"`
	Series []Series `json:"series"`
	// Skimmed says that the series come from a sample of the rows, while the rest are being read.
	Skimmed bool `json:"skimmed"`
}

// A Series is one metric.
type Series struct {
	Name string `json:"name"`
	// Counter names the metric that gives the steps, if every row has the same one and it never goes back within an
	// attempt. Otherwise Counter is "report", and the steps count the values.
	Counter string `json:"counter"`
	// Count is how many values were reported, and Last is the latest, which may be NaN.
	Count  int     `json:"count"`
	Last   string  `json:"last"`
	Traces []Trace `json:"traces"`
}

// A Trace is a series in one attempt, thinned. Times are in Unix seconds.
type Trace struct {
	Attempt int     `json:"attempt"`
	Steps   Numbers `json:"steps"`
	Times   Numbers `json:"times"`
	Values  Numbers `json:"values"`
}

// Numbers are written as null in JSON where they are not finite.
type Numbers []float64

// MarshalJSON implements json.Marshaler.
func (numbers Numbers) MarshalJSON() ([]byte, error) {
	text := []byte("[")
	for i, number := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		if math.IsNaN(number) || math.IsInf(number, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, number, 'g', -1, 64)
		}
	}
	return append(text, ']'), nil
}

type curves struct {
	// A goroutine fills whole, and then closes read. Until then, requests use skimmed.
	whole, skimmed reports.Curves
	read           chan struct{}
}

func newCurves(files []logs.File, read func(*reports.Curves) error) (*curves, error) {
	c, size := &curves{read: make(chan struct{})}, int64(0)
	for _, file := range files {
		size += sizeOf(file)
	}
	if size < longRead {
		close(c.read)
		return c, nil
	}
	for _, file := range files {
		if err := c.skimmed.Skim(file); err != nil {
			return nil, err
		}
	}
	go func() {
		defer close(c.read)
		_ = read(&c.whole) // the next request gets the same error
	}()
	return c, nil
}

func (*curves) close() {}

// Curves returns a rank's metrics, or its usage. It reads only what is new since the last call.
func (w *Watcher) Curves(ctx context.Context, handle spec.Handle, q CurveQuery) (Curves, error) {
	o, err := w.open(ctx, handle)
	if err != nil {
		return Curves{}, err
	}
	all := logs.Files(o.root, func(role string, _ int) bool { return q.Role == "" || q.Role == role })
	marker := logs.Reports
	if q.Usage {
		marker = spec.Stdout
	}
	var files []logs.File
	for _, file := range all {
		if file.Stream == marker && file.Rank >= 0 && q.Role == "" {
			q.Role, q.Rank = file.Role, file.Rank
		}
		if file.Stream != marker || file.Role != q.Role || file.Rank != q.Rank || q.Rank < 0 {
			continue
		}
		if q.Usage {
			source := file.Source
			source.Rank, source.Stream = logs.UsageRank, logs.Reports
			file = logs.FileOf(o.root, source)
		}
		if slices.Contains(all, file) {
			files = append(files, file)
		}
	}
	found := Curves{Role: q.Role, Rank: q.Rank, Series: []Series{}}
	read := func(c *reports.Curves) (err error) {
		for _, file := range files {
			if q.Usage {
				err = cmp.Or(err, c.ReadUsage(file, q.Rank))
			} else {
				err = cmp.Or(err, c.Read(file))
			}
		}
		return err
	}
	key := fmt.Sprint(o.root, " ", q.Role, " ", q.Rank, q.Usage)
	build := func() (*curves, error) { return newCurves(files, read) }
	err = w.curves.use(key, build, func(kept *curves) (err error) {
		c := &kept.whole
		select {
		case <-kept.read:
			err = read(c)
		default:
			c, found.Skimmed = &kept.skimmed, true
		}
		for _, name := range c.Names {
			if !strings.Contains(strings.ToLower(name), strings.ToLower(q.Match)) {
				continue
			}
			found.Total++
			if found.Total <= maxSeries {
				found.Series = append(found.Series, seriesOf(name, c.Traces[name]))
			}
		}
		return err
	})
	return found, err
}

func seriesOf(name string, traces []*reports.Trace) Series {
	last := traces[len(traces)-1].Last.Value
	s := Series{Name: name, Counter: traces[0].Counter, Last: strconv.FormatFloat(last, 'g', 6, 64)}
	for _, t := range traces {
		s.Count += t.Count
		if t.Counter != s.Counter {
			s.Counter = ""
		}
	}
	counted, earlier := s.Counter == "", 0
	s.Counter = cmp.Or(s.Counter, "report")
	for _, t := range traces {
		thinned := Trace{Attempt: t.Attempt}
		for _, p := range t.Points(seriesPoints * t.Count / s.Count) {
			if counted {
				p.Step = float64(earlier + p.Place)
			}
			thinned.Steps = append(thinned.Steps, p.Step)
			thinned.Times = append(thinned.Times, p.Time)
			thinned.Values = append(thinned.Values, p.Value)
		}
		s.Traces, earlier = append(s.Traces, thinned), earlier+t.Count
	}
	return s
}
