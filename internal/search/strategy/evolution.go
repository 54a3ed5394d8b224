package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/space"
)

// mostTries is how many candidates a method makes before it settles for what is near, or for chance.
const mostTries = 64

// evolution is regularised evolution (Real et al., 2019). The population is the trials that had
// a score last, a parent is the best of a sample of it, and a child always differs from its parent.
type evolution struct{ population, sample int }

func (e evolution) propose(s *Searcher, random *rand.Rand) space.Point {
	var living []*trial
	for i := len(s.done) - 1; i >= 0 && len(living) < e.population; i-- {
		if t := s.done[i]; t.losses != nil && t.replaced == 0 {
			living = append(living, t)
		}
	}
	if len(s.begun) < e.population || living == nil {
		return nil
	}
	slices.Reverse(living)
	losses, drawn := scalars(living, random), random.Perm(len(living))
	fittest := drawn[0]
	for _, i := range drawn[:min(e.sample, len(drawn))] {
		if losses[i] < losses[fittest] {
			fittest = i
		}
	}
	parent := s.locate(living[fittest])[0].point
	for try := range mostTries {
		child := slices.Clone(parent)
		// It goes further once the parent's neighbours seem to be used up.
		for range 1 + 4*try/mostTries {
			s.mutate(child, random)
		}
		if s.accepts(child) {
			return child
		}
	}
	return s.settle(parent)
}

// mutate changes one parameter, if any has another value.
func (s *Searcher) mutate(p space.Point, random *rand.Rand) {
	var free []int
	for i := range p {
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
	for try := 0; p[i] == old && try < mostTries; try++ {
		if d.Options != nil || random.Float64() < redrawn {
			p[i] = d.Sample(random)
		} else {
			p[i] = d.FromUnit(near(d.ToUnit(old), stride, random))
		}
	}
	s.space.Settle(p, random)
}

// near draws from a normal distribution that is cut off at 0 and 1.
func near(centre, deviation float64, random *rand.Rand) float64 {
	for {
		if u := centre + deviation*random.NormFloat64(); u >= 0 && u <= 1 {
			return u
		}
	}
}
