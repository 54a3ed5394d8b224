package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/space"
)

var tpeMethod = definition{
	Settings: settings{"startup": {Default: 10, Min: 1}, "candidates": {Default: 24, Min: 1}},
	Make:     func(v values) method { return tpe{int(v["startup"]), int(v["candidates"])} },
}

// tpe is the tree-structured Parzen estimator (Bergstra et al., 2011), with kernels that span all
// parameters at once. It draws near the good trials, and keeps what is least like the rest.
type tpe struct{ startup, candidates int }

func (t tpe) propose(s *Searcher, random *rand.Rand) space.Point {
	const maxGood, goodShare = 25, 0.1
	if len(s.done) < t.startup {
		return nil
	}
	trials, _ := s.splitFailures(s.trainingSet())
	losses := scalars(trials, random)
	var good, bad []space.Point
	for rank, i := range order(losses) {
		if rank < maxGood && float64(rank) < goodShare*float64(len(trials)) && trials[i].losses != nil {
			good = append(good, trials[i].units)
		} else {
			bad = append(bad, trials[i].units)
		}
	}
	for _, running := range s.locate(s.pending...) { // so that new trials keep away from them
		bad = append(bad, running.units)
	}
	likely, unlikely := newParzen(s.space, good), newParzen(s.space, bad)
	var first, chosen space.Point
	highest := math.Inf(-1)
	for try := 0; try < t.candidates || chosen == nil && try < t.candidates+maxTries; try++ {
		p := likely.sample(random)
		units := s.units(p)
		if ratio := likely.logDensity(units) - unlikely.logDensity(units); ratio > highest && s.accepts(p) {
			chosen, highest = p, ratio
		} else if first == nil {
			first = p
		}
	}
	if chosen == nil {
		return s.nearestAccepted(first)
	}
	return chosen
}

// A parzen is a mixture with an equal share for each centre, and one share for the space's own distribution.
type parzen struct {
	space   *space.Space
	centres []space.Point
	// widths has each number's standard deviation, and for each choice the probability that it is redrawn.
	widths []float64
	terms  []float64
}

func newParzen(s *space.Space, centres []space.Point) *parzen {
	n := float64(len(centres) + 1)
	p := &parzen{space: s, centres: centres, widths: make([]float64, len(s.Dims)), terms: make([]float64, len(centres))}
	scott := 0.2 * math.Pow(n, -1/float64(len(s.Dims)+4))
	for i := range s.Dims {
		if d := &s.Dims[i]; d.Options == nil {
			p.widths[i] = max(scott/1.5, 0.5/d.Count())
		} else {
			p.widths[i] = min(max(d.Count()/(n+d.Count()), 0.15), 0.5)
		}
	}
	return p
}

func (p *parzen) sample(random *rand.Rand) space.Point {
	pick := random.IntN(len(p.centres) + 1)
	if pick == len(p.centres) {
		return p.space.Sample(random)
	}
	point := slices.Clone(p.centres[pick])
	for i, centre := range point {
		switch d := &p.space.Dims[i]; {
		case math.IsNaN(centre):
		case d.Options == nil:
			point[i] = d.FromUnit(near(centre, p.widths[i], random))
		case random.Float64() < p.widths[i]:
			point[i] = d.Sample(random)
		}
	}
	p.space.Repair(point, random)
	return point
}

// logDensity is relative to the space's own density. A centre has that density in any parameter that it does not use.
func (p *parzen) logDensity(units space.Point) float64 {
	clear(p.terms)
	for i, u := range units {
		switch d, width := &p.space.Dims[i], p.widths[i]; {
		case math.IsNaN(u):
		case d.Options == nil:
			// The mass that a kernel loses beyond the ends is estimated once, at u, which saves a sum for each centre.
			inside := (math.Erf(u/width/math.Sqrt2) + math.Erf((1-u)/width/math.Sqrt2)) / 2
			peak, curve := -math.Log(width*inside*math.Sqrt(2*math.Pi)), 0.5/(width*width)
			for k, centre := range p.centres {
				if gap := centre[i] - u; !math.IsNaN(gap) {
					p.terms[k] += peak - curve*gap*gap
				}
			}
		default:
			same, other := math.Log(width+(1-width)*d.Count()), math.Log(width)
			for k, centre := range p.centres {
				if centre[i] == u {
					p.terms[k] += same
				} else if !math.IsNaN(centre[i]) {
					p.terms[k] += other
				}
			}
		}
	}
	const negligible = 12
	greatest := 0.0
	for _, term := range p.terms {
		if term > greatest {
			greatest = term
		}
	}
	sum := math.Exp(-greatest)
	for _, term := range p.terms {
		if term > greatest-negligible {
			sum += math.Exp(term - greatest)
		}
	}
	return greatest + math.Log(sum)
}
