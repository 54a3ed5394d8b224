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
	// marks rise in place.
	points []point
	// best has the least of each loss so far.
	best []float64
}

// A mark is the last result at a place. Sums add up the losses of the marks so far.
type point struct {
	at           float64
	losses, sums []float64
}

// add returns how far the result is beyond the furthest so far. One that lies before that is work done again, and is dropped.
func (t *series) add(at float64, losses []float64) (advance float64) {
	if advance = math.Inf(1); t.points == nil {
		t.best = slices.Clone(losses)
	} else if advance = at - t.points[len(t.points)-1].at; advance < 0 {
		return advance
	} else if advance == 0 {
		t.points = t.points[:len(t.points)-1]
	}
	sums := slices.Clone(losses)
	for i, loss := range losses {
		if t.best[i] = min(t.best[i], loss); len(t.points) > 0 {
			sums[i] += t.points[len(t.points)-1].sums[i]
		}
	}
	t.points = append(t.points, point{at, losses, sums})
	return advance
}

// upTo returns the marks that are not beyond a place.
func upTo(points []point, at float64) []point {
	return points[:sort.Search(len(points), func(i int) bool { return points[i].at > at })]
}
