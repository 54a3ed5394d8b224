package search

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/corral-ml/corral/internal/search/pareto"
)

// Repeats sum up the trials that were trained with equal params. Mean and Stderr have a value for each metric.
type Repeats struct {
	Count  int       `json:"count"`
	Mean   []float64 `json:"mean"`
	Stderr []float64 `json:"stderr"`
}

// A ranking compares configurations, each by the mean of its trials.
type ranking struct {
	// losses, indexed by id, are set for one trial of each configuration: the one that scored nearest to the mean.
	losses [][]float64
	// repeats has an entry for each trial whose params were trained more than once.
	repeats map[int]*Repeats
}

// group files a new model with any others that have the same params.
func (h *history) group(m *Model) {
	first, known := h.firsts[m.Params]
	if !known {
		h.firsts[m.Params] = m.ID
		return
	}
	if h.equals[first] == nil {
		h.equals[first] = []*Model{h.models[first]}
	}
	h.equals[first] = append(h.equals[first], m)
}

// rank counts each mean as one standard error worse than it is, so that a single lucky draw does not beat many good
// ones.
func (h *history) rank(g goal) ranking {
	r, metrics := ranking{make([][]float64, len(h.models)), map[int]*Repeats{}}, len(g.signs)
	all := make([]float64, metrics*len(h.models))
	place := func(id int, scores []float64) {
		r.losses[id] = all[id*metrics:][:metrics]
		for i, score := range scores {
			r.losses[id][i] = g.signs[i] * score
		}
	}
	for _, m := range h.models {
		if m.State == Trained && !m.Outdated && len(m.Scores) == metrics {
			place(m.ID, m.Scores)
		}
	}
	var repeated []*Repeats
	for _, equals := range h.equals {
		var group []*Model
		for _, m := range equals {
			isSample := m.Twin == nil || group == nil // a twin's result is only a copy
			if r.losses[m.ID] != nil && isSample {
				group = append(group, m)
			}
			r.losses[m.ID] = nil
		}
		if len(group) == 1 {
			place(group[0].ID, group[0].Scores)
		} else if group != nil {
			repeats := repeatsOf(group)
			for _, m := range group {
				r.repeats[m.ID] = repeats
			}
			gap := func(m *Model) float64 { return math.Abs(m.Scores[0] - repeats.Mean[0]) }
			nearest := slices.MinFunc(group, func(a, b *Model) int { return cmp.Compare(gap(a), gap(b)) })
			place(nearest.ID, repeats.Mean)
			repeated = append(repeated, repeats)
		}
	}
	for i, deviation := range noiseOf(repeated, metrics) {
		for id, losses := range r.losses {
			if losses == nil {
				continue
			}
			count := 1
			if repeats := r.repeats[id]; repeats != nil {
				count = repeats.Count
			}
			losses[i] += deviation / math.Sqrt(float64(count))
		}
	}
	return r
}

func repeatsOf(group []*Model) *Repeats {
	r, count := &Repeats{Count: len(group)}, float64(len(group))
	for i, first := range group[0].Scores {
		// Start from one of the scores, so that equal scores have exactly that mean.
		mean, spread := first, 0.0
		for _, m := range group {
			mean += m.Scores[i]/count - first/count
		}
		for _, m := range group {
			spread = math.Hypot(spread, (m.Scores[i]/2-mean/2)/math.Sqrt(count*(count-1)))
		}
		r.Mean, r.Stderr = append(r.Mean, mean), append(r.Stderr, min(2*spread, math.MaxFloat64))
	}
	return r
}

// noiseOf returns each metric's standard deviation. It is the median over the configurations,
// since two or three draws say little of their own, and one that diverges says nothing of the rest.
func noiseOf(repeated []*Repeats, metrics int) (noise []float64) {
	for i := 0; i < metrics && repeated != nil; i++ {
		var deviations []float64
		for _, r := range repeated {
			deviations = append(deviations, r.Stderr[i]*math.Sqrt(float64(r.Count)))
		}
		slices.Sort(deviations)
		noise = append(noise, deviations[(len(deviations)-1)/2])
	}
	return noise
}

// order returns the ids of the ranked trials, best first by the first metric. Ties go to the earlier trial.
func (r ranking) order() (ids []int) {
	for id, losses := range r.losses {
		if losses != nil {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b int) int { return cmp.Or(cmp.Compare(r.losses[a][0], r.losses[b][0]), a-b) })
	return ids
}

// best returns the first of order, or -1.
func (r ranking) best() int {
	best := -1
	for id, losses := range r.losses {
		if losses != nil && (best < 0 || losses[0] < r.losses[best][0]) {
			best = id
		}
	}
	return best
}

func (r ranking) front() []int {
	return pareto.Front(len(r.losses), func(id int) []float64 { return r.losses[id] })
}

// describe formats a trial's first score and its params.
func (r ranking) describe(m *Model) string {
	if repeats := r.repeats[m.ID]; repeats != nil {
		return fmt.Sprintf("a mean of %.6g ± %.2g over %d trials at %s", repeats.Mean[0], repeats.Stderr[0],
			repeats.Count, m.Params)
	}
	return fmt.Sprintf("%.6g at %s", m.Scores[0], m.Params)
}
