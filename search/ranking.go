package search

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/corral-ml/corral/internal/search/pareto"
)

// Repeats sum up the trials that were trained with equal params. Mean and its standard error have a value for each metric.
type Repeats struct {
	Count        int
	Mean, Stderr []float64
}

// A ranking compares configurations, each by the mean of its trials.
type ranking struct {
	// losses are set for one trial of each: that whose score is nearest to the mean.
	losses [][]float64
	// repeats are those of each trial that has any.
	repeats map[int]*Repeats
}

// rank counts each mean as one standard error worse than it is, so that a single lucky draw does not beat many good ones.
func (p *past) rank(g goal) ranking {
	r := ranking{make([][]float64, len(p.models)), map[int]*Repeats{}}
	groups := make(map[Params][]*Model, p.counts[Trained])
	for _, m := range p.models {
		// A twin's result is a copy, and so no further draw.
		if m.State == Trained && !m.Outdated && len(m.Scores) == len(g.signs) && (m.Twin == nil || groups[m.Params] == nil) {
			groups[m.Params] = append(groups[m.Params], m)
		}
	}
	var repeated []*Repeats
	for _, group := range groups {
		if len(group) > 1 {
			repeated = append(repeated, summarise(group))
			for _, m := range group {
				r.repeats[m.ID] = repeated[len(repeated)-1]
			}
		}
	}
	noise := noiseOf(repeated, len(g.signs))
	for _, group := range groups {
		typical, scores := group[0], group[0].Scores
		if repeats := r.repeats[typical.ID]; repeats != nil {
			scores = repeats.Mean
			typical = slices.MinFunc(group, func(a, b *Model) int {
				return cmp.Compare(math.Abs(a.Scores[0]-scores[0]), math.Abs(b.Scores[0]-scores[0]))
			})
		}
		r.losses[typical.ID] = g.losses(scores)
		for i, deviation := range noise {
			r.losses[typical.ID][i] += deviation / math.Sqrt(float64(len(group)))
		}
	}
	return r
}

func summarise(group []*Model) *Repeats {
	r, count := &Repeats{Count: len(group)}, float64(len(group))
	for i, first := range group[0].Scores {
		// It starts from one of them, so that equal scores have exactly that mean.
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

// order returns the ids of the ranked trials, from the best in the first metric. Of equals, the earlier comes first.
func (r ranking) order() (ids []int) {
	for id, losses := range r.losses {
		if losses != nil {
			ids = append(ids, id)
		}
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(r.losses[a][0], r.losses[b][0]) })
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

// describe words a trial's first score, and its params.
func (r ranking) describe(m *Model) string {
	if repeats := r.repeats[m.ID]; repeats != nil {
		return fmt.Sprintf("a mean of %.6g ± %.2g over %d trials at %s", repeats.Mean[0], repeats.Stderr[0], repeats.Count, m.Params)
	}
	return fmt.Sprintf("%.6g at %s", m.Scores[0], m.Params)
}
