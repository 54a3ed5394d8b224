package stopper

import (
	"math"
	"slices"
	"sort"
)

// An axis is what results are compared by.
type axis int

const (
	byCount axis = iota // the number of the result, among those with no counter
	byEpoch
	byStep
	axes
)

// A curve is a trial's results, along each axis that they have.
type curve struct {
	series   [axes]series
	finished bool
}

type series struct {
	// points are sorted by position.
	points []point
	// best has the least of each loss so far.
	best []float64
}

// A point is the last result at a position on an axis. sums adds up the losses of the points so far.
type point struct {
	at           float64
	losses, sums []float64
}

// add returns how far the result is beyond the furthest so far. A result before that is repeated work, and is dropped.
func (t *series) add(at float64, losses []float64) (advance float64) {
	advance = math.Inf(1)
	if t.points == nil {
		t.best = slices.Clone(losses)
	} else {
		advance = at - t.points[len(t.points)-1].at
	}
	if advance < 0 {
		return advance
	}
	if advance == 0 {
		t.points = t.points[:len(t.points)-1]
	}
	sums := slices.Clone(losses)
	for i, loss := range losses {
		t.best[i] = min(t.best[i], loss)
		if len(t.points) > 0 {
			sums[i] += t.points[len(t.points)-1].sums[i]
		}
	}
	t.points = append(t.points, point{at, losses, sums})
	return advance
}

// upTo returns the points that are not beyond a position.
func upTo(points []point, at float64) []point {
	return points[:sort.Search(len(points), func(i int) bool { return points[i].at > at })]
}
