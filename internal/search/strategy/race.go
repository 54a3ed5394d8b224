package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// After raceStart trials, one in racePeriod goes to the race. All do once finalShare of the
	// budget is spent, since a newcomer's one lucky draw could then win with no time to check it.
	raceStart, racePeriod = 10, 3
	finalShare            = 0.75
	// The race rests while the leader is ahead by decisive standard errors, if leastRepeats have measured the noise.
	decisive, leastRepeats = 4, 5
)

// races reports whether the leaders are tried again. Under chance no proposal may depend on a result.
func (s *Searcher) races() bool { return s.repeat && s.method != method(chance{}) }

func (s *Searcher) isRaceTurn() bool {
	return s.Spent >= finalShare || len(s.begun) >= raceStart && len(s.begun)%racePeriod == 0
}

// race returns the configuration with the best mean, or the one that is likeliest to be better in truth (the top-two
// method of Jourdan et al., 2022). Unless it is forced, it returns nil when there is no doubt of the leader.
func (s *Searcher) race(random *rand.Rand, forced bool) space.Point {
	field := slices.DeleteFunc(s.recalled(), func(t *trial) bool { return t.draws == 0 || !s.allows(t) })
	if len(field) == 0 {
		return nil
	}
	means := scalars(field, random)
	first := order(means)[0]
	leader, challenger := field[first], field[first]
	var scatter, repeats, squaredTries float64
	for _, t := range field {
		scatter, repeats = scatter+t.scatter, repeats+float64(t.draws-1)
	}
	closest := math.Inf(1)
	for i, t := range field {
		if t == leader {
			continue
		}
		// Tries count those that are running or have failed, so that these do not draw more after them.
		squaredTries += float64(t.tries * t.tries)
		if lead := (means[i] - means[first]) / math.Sqrt(1/float64(t.tries)+1/float64(leader.tries)); lead < closest {
			challenger, closest = t, lead
		}
	}
	switch {
	case !forced && repeats >= leastRepeats && (scatter == 0 || len(leader.losses) == 1 && closest > decisive*math.Sqrt(scatter/repeats)):
		return nil
	case float64(leader.tries*leader.tries) <= squaredTries: // the balance of Glynn and Juneja (2004)
		return leader.point
	}
	return challenger.point
}

// again returns a point to repeat when none is new: one that has yet to have a score, or else the race's, or else the least tried.
func (s *Searcher) again(random *rand.Rand) space.Point {
	tried := slices.DeleteFunc(slices.Clone(s.begun[max(0, len(s.begun)-mostRecalled):]), func(t *trial) bool { return t.invalid || !s.allows(t) })
	if len(s.locate(tried...)) == 0 {
		return nil
	}
	if s.races() {
		if i := slices.IndexFunc(tried, func(t *trial) bool { return t.latest == nil && t.running == 0 && t.tries < mostChances }); i >= 0 {
			return tried[i].point
		} else if p := s.race(random, true); p != nil {
			return p
		}
	}
	return slices.MinFunc(tried, func(a, b *trial) int { return a.tries - b.tries }).point
}

// allows reports whether a trial may be repeated. One that was added by the user need not have met the constraints.
func (s *Searcher) allows(t *trial) bool {
	if t.allowed == nil {
		t.allowed = new(s.permits(t.params))
	}
	return *t.allowed
}
