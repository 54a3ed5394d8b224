package reports

import (
	"cmp"
	"math"
	"slices"
)

// mostPoints bounds what a trace keeps, and is more than a chart has pixels.
const mostPoints = 2048

// A Point is one value of a metric. Step is its row's finest counter, Time is in Unix seconds, and Place counts its
// trace's values from 1.
type Point struct {
	Step, Time, Value float64
	Place             int
}

// A Trace is one metric in one attempt. It keeps the least and the greatest of ever larger buckets of points, so that
// no spike is lost.
type Trace struct {
	Attempt, Count int
	// Counter names the counter that gives the steps. It is empty unless every row had it and it never went back.
	Counter     string
	First, Last Point

	points []Point
	// The current bucket has inBucket points so far, and is full at stride.
	stride, inBucket int
	least, most      Point
}

// Add appends a point.
func (t *Trace) Add(p Point, counter string) {
	t.Count++
	p.Place = cmp.Or(p.Place, t.Count)
	if t.Count == 1 {
		t.First, t.Counter = p, counter
	} else if counter != t.Counter || p.Step < t.Last.Step {
		t.Counter = ""
	}
	t.Last = p
	if t.inBucket == 0 || p.Value < t.least.Value || math.IsNaN(t.least.Value) {
		t.least = p
	}
	if t.inBucket == 0 || p.Value > t.most.Value || math.IsNaN(p.Value) {
		t.most = p
	}
	t.inBucket++
	if t.inBucket >= t.stride {
		t.points, t.inBucket = appendBoth(t.points, t.least, t.most), 0
	}
	if len(t.points) >= mostPoints {
		t.points, t.stride = halve(t.points), max(4, 2*t.stride)
	}
}

// appendBoth appends two points in order of place, and skips one that is the last already.
func appendBoth(points []Point, a, b Point) []Point {
	if b.Place < a.Place {
		a, b = b, a
	}
	for _, p := range [...]Point{a, b} {
		if len(points) == 0 || p.Place != points[len(points)-1].Place {
			points = append(points, p)
		}
	}
	return points
}

func halve(points []Point) []Point {
	kept := points[:0]
	for bucket := range slices.Chunk(points, 4) {
		extremes := Trace{stride: len(bucket) + 1}
		for _, p := range bucket {
			extremes.Add(p, "")
		}
		kept = appendBoth(kept, extremes.least, extremes.most)
	}
	return kept
}

// Points returns at most about that many points, always with the first and the last.
func (t *Trace) Points(most int) []Point {
	points := slices.Clone(t.points)
	if t.inBucket > 0 {
		points = appendBoth(points, t.least, t.most)
	}
	for len(points) > max(most, 4) {
		points = halve(points)
	}
	if points[0].Place != t.First.Place {
		points = slices.Insert(points, 0, t.First)
	}
	return appendBoth(points, t.Last, t.Last)
}
