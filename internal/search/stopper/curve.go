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
	tracks   [axes]track
	finished bool
}

type track struct {
	// marks rise in place.
	marks []mark
	// best has the least of each loss so far.
	best []float64
}

// A mark is the last result at a place. Sums add up the losses of the marks so far.
type mark struct {
	at           float64
	losses, sums []float64
}

// add returns how far the result is beyond the furthest so far. One that lies before that is work done again, and is dropped.
func (t *track) add(at float64, losses []float64) (advance float64) {
	if advance = math.Inf(1); t.marks == nil {
		t.best = slices.Clone(losses)
	} else if advance = at - t.marks[len(t.marks)-1].at; advance < 0 {
		return advance
	} else if advance == 0 {
		t.marks = t.marks[:len(t.marks)-1]
	}
	sums := slices.Clone(losses)
	for i, loss := range losses {
		if t.best[i] = min(t.best[i], loss); len(t.marks) > 0 {
			sums[i] += t.marks[len(t.marks)-1].sums[i]
		}
	}
	t.marks = append(t.marks, mark{at, losses, sums})
	return advance
}

// upTo returns the marks that are not beyond a place.
func upTo(marks []mark, at float64) []mark {
	return marks[:sort.Search(len(marks), func(i int) bool { return marks[i].at > at })]
}
