package monitor

import (
	"slices"

	"github.com/corral-ml/corral/search"
)

// A plot gets the best few trials, and others that are evenly spread.
const (
	plottedBest, plottedOthers = 100, 400
	curvesBest, curvesOthers   = 10, 30
	maxOnFront, maxRecords     = 500, 1000
	curvePoints                = 400
)

// A Search holds what the plots of a search need.
type Search struct {
	SearchRow
	Engine   string `json:"engine"`
	Strategy string `json:"strategy"`
	// Records are the trials that beat all earlier ones in the first objective. Sample is a sample of the ranked
	// trials.
	Records []Record `json:"records"`
	Sample  []Trial  `json:"sample"`
	// Front is the Pareto front, if there are several objectives. It is thinned if FrontSize is greater.
	Front     []Trial `json:"front"`
	FrontSize int     `json:"front_size"`
	Curves    []Curve `json:"curves"`
}

// A Record is a trial that was the best so far.
type Record struct {
	ID    int     `json:"id"`
	Score float64 `json:"score"`
}

// A Curve is a trial's intermediate results, which count from 1.
type Curve struct {
	ID     int          `json:"id"`
	State  search.State `json:"state"`
	Steps  Numbers      `json:"steps"`
	Values Numbers      `json:"values"`
}

func curveOf(m *search.Model) Curve {
	curve := Curve{ID: m.ID, State: m.State}
	for _, position := range spread(len(m.Curve), curvePoints) {
		curve.Steps, curve.Values = append(curve.Steps, float64(position+1)), append(curve.Values, m.Curve[position])
	}
	return curve
}

// spread returns at most limit evenly spaced indices below count, including the first and the last.
func spread(count, limit int) (positions []int) {
	for i := range min(count, limit) {
		positions = append(positions, i*(count-1)/max(min(count, limit)-1, 1))
	}
	return positions
}

func spreadOf[T any](all []T, limit int) []T {
	some := []T{}
	for _, position := range spread(len(all), limit) {
		some = append(some, all[position])
	}
	return some
}

// Search returns a search's overview.
func (w *Watcher) Search(name string) (s Search, err error) {
	err = w.withSearch(name, func(e *experiment) error {
		s = Search{SearchRow: e.row(), Engine: e.Engine, Strategy: e.Strategy, Curves: []Curve{}}
		var trained, curved, running []int
		for id := range e.Trials {
			m := &e.Trials[id]
			if len(m.Curve) > 0 && m.State == search.Running {
				running = append(running, id)
			} else if len(m.Curve) > 0 && !m.Outdated {
				curved = append(curved, id)
			}
			if e.ranking().place(m) > 0 {
				trained = append(trained, id)
			}
		}
		ranked := e.ranking().ids
		s.Records = spreadOf(e.records(), maxRecords)
		s.Sample = e.trials(union(ranked[:min(len(ranked), plottedBest)], spreadOf(trained, plottedOthers)))
		best := ranked[:min(len(ranked), curvesBest)]
		for _, id := range union(best, spreadOf(curved, curvesOthers), spreadOf(running, curvesOthers)) {
			if m := &e.Trials[id]; len(m.Curve) > 0 {
				s.Curves = append(s.Curves, curveOf(m))
			}
		}
		var front []int
		if len(s.Modes) > 1 {
			for _, m := range e.Front() {
				front = append(front, m.ID)
			}
		}
		s.Front, s.FrontSize = e.trials(spreadOf(front, maxOnFront)), len(front)
		return nil
	})
	return s, err
}

func union(lists ...[]int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
