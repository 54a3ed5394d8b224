package monitor

import (
	"math"

	"github.com/corral-ml/corral/search"
)

// A ranking orders a search's trials as the search itself does.
type ranking struct {
	// ids has one trial for each configuration, best first. places has, by trial id, the rank of that trial's
	// configuration: from 1, or 0 if it is not ranked.
	ids    []int
	places []int32
}

// ranking is computed on demand, since for a large search it takes longer than any answer.
func (e *experiment) ranking() *ranking {
	if e.ranked != nil {
		return e.ranked
	}
	r, ofRepeats := &ranking{e.Order(), make([]int32, len(e.Trials))}, map[*search.Repeats]int32{}
	for i, id := range r.ids {
		r.places[id], ofRepeats[e.Trials[id].Repeats] = int32(i+1), int32(i+1)
	}
	for id := range e.Trials {
		if m := &e.Trials[id]; m.Repeats != nil {
			r.places[id] = ofRepeats[m.Repeats]
		} else if r.places[id] == 0 && m.Twin != nil && !m.Outdated {
			r.places[id] = r.places[*m.Twin]
		}
	}
	e.ranked = r
	return r
}

func (r ranking) place(m *search.Model) int { return int(r.places[m.ID]) }

// meritOf returns the scores that a trial is judged by.
func meritOf(m *search.Model) []float64 {
	if m.Repeats != nil {
		return m.Repeats.Mean
	}
	return m.Scores
}

// records returns the first trial of each configuration that ranks above all earlier ones.
func (e *experiment) records() (records []Record) {
	best := math.MaxInt
	for id := range e.Trials {
		if place := e.ranking().place(&e.Trials[id]); place > 0 && place < best {
			best, records = place, append(records, Record{id, meritOf(&e.Trials[id])[0]})
		}
	}
	return records
}
