package watch

import (
	"math"

	"github.com/corral-ml/corral/search"
)

// A ranking is a search's own, by ids.
type ranking struct {
	// ids has a trial for each configuration, from the best, and places has where each configuration stands, from 1.
	ids    []int
	places map[search.Params]int
}

func (e *experiment) rank() {
	ranked := e.Ranked()
	e.ranking = ranking{make([]int, len(ranked)), make(map[search.Params]int, len(ranked))}
	for i := range ranked {
		e.ranking.ids[i], e.ranking.places[ranked[i].Params] = ranked[i].ID, i+1
	}
}

// place returns 0 for a trial that is not ranked.
func (r ranking) place(m *search.Model) int {
	if m.State != search.Trained || m.Outdated {
		return 0
	}
	return r.places[m.Params]
}

// meritOf returns the scores that a trial is judged by.
func meritOf(m *search.Model) []float64 {
	if m.Repeats != nil {
		return m.Repeats.Mean
	}
	return m.Scores
}

// records returns the trials that were the first of a configuration which ranks above all before it.
func (e *experiment) records() (records []Record) {
	best := math.MaxInt
	for id := range e.Trials {
		if place := e.ranking.place(&e.Trials[id]); place > 0 && place < best {
			best, records = place, append(records, Record{id, meritOf(&e.Trials[id])[0]})
		}
	}
	return records
}
