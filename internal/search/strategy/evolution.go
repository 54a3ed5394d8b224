package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/space"
)

var evolutionMethod = definition{
	Settings: settings{"population": {Default: 20, Min: 1}, "sample": {Default: 5, Min: 1}},
	Make:     func(v values) method { return evolution{int(v["population"]), int(v["sample"])} },
}

// evolution is regularised evolution (Real et al., 2019). The population is the latest trials with a score, a parent is
// the best of a sample of them, and a child always differs from its parent.
type evolution struct{ population, sample int }

func (e evolution) propose(s *Searcher, random *rand.Rand) space.Point {
	var population []*trial
	for i := len(s.done) - 1; i >= 0 && len(population) < e.population; i-- {
		// A failed trial has no losses, and one that has been repeated is replaced by the later trial with its mean.
		if t := s.done[i]; t.losses != nil && t.replaced == 0 {
			population = append(population, t)
		}
	}
	if len(s.begun) < e.population || population == nil {
		return nil
	}
	slices.Reverse(population)
	losses := scalars(population, random) // one for each trial, even with several objectives
	drawn := random.Perm(len(population))
	fittest := drawn[0]
	for _, i := range drawn[:min(e.sample, len(drawn))] {
		if losses[i] < losses[fittest] {
			fittest = i
		}
	}
	parent := s.locate(population[fittest])[0].point
	for try := range maxTries {
		child := slices.Clone(parent)
		// Mutate more parameters once the parent's neighbours seem to be used up.
		for range 1 + 4*try/maxTries {
			s.mutate(child, random)
		}
		if s.accepts(child) {
			return child
		}
	}
	return s.nearestAccepted(parent)
}

// mutate changes one parameter, if any has another value.
func (s *Searcher) mutate(p space.Point, random *rand.Rand) {
	var free []int
	for i := range p {
		// NaN marks a parameter of a branch that p has not chosen.
		if !math.IsNaN(p[i]) && s.space.Dims[i].Count() > 1 {
			free = append(free, i)
		}
	}
	if free == nil {
		return
	}
	const stride, redrawn = 0.1, 0.25
	i := free[random.IntN(len(free))]
	d, old := &s.space.Dims[i], p[i]
	for try := 0; p[i] == old && try < maxTries; try++ {
		if d.Options != nil || random.Float64() < redrawn {
			p[i] = d.Sample(random)
		} else {
			p[i] = d.FromUnit(near(d.ToUnit(old), stride, random))
		}
	}
	s.space.Repair(p, random)
}

// near draws from a normal distribution that is cut off at 0 and 1.
func near(centre, deviation float64, random *rand.Rand) float64 {
	for {
		if u := centre + deviation*random.NormFloat64(); u >= 0 && u <= 1 {
			return u
		}
	}
}
