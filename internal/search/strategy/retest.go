package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// Under repeat, after retestStart trials, one in retestPeriod tests a leading configuration again. All do once
	// finalShare of the budget is spent, since a new one could then win on one lucky draw, with no time to check it.
	retestStart, retestPeriod = 10, 3
	finalShare                = 0.75
	// Retests pause while the leader is ahead by decisive standard errors, if minRepeats have measured the noise.
	decisive, minRepeats = 4, 5
)

// retests reports whether the leaders are tried again. Under random search, no proposal may depend on a result.
func (s *Searcher) retests() bool { return s.repeat && s.method != method(randomSearch{}) }

func (s *Searcher) isRetestTurn() bool {
	return s.Spent >= finalShare || len(s.begun) >= retestStart && len(s.begun)%retestPeriod == 0
}

// retest returns the configuration with the best mean, or the one that is likeliest to be truly better (the top-two
// method of Jourdan et al., 2022). Unless it is forced, it returns nil when the leader is beyond doubt.
func (s *Searcher) retest(random *rand.Rand, forced bool) space.Point {
	candidates := slices.DeleteFunc(s.trainingSet(), func(t *trial) bool { return t.draws == 0 || !s.allows(t) })
	if len(candidates) == 0 {
		return nil
	}
	means := scalars(candidates, random)
	first := order(means)[0]
	leader, challenger := candidates[first], candidates[first]
	var squaredError, repeats, squaredTries float64
	for _, t := range candidates {
		squaredError, repeats = squaredError+t.squaredError, repeats+float64(t.draws-1)
	}
	closest := math.Inf(1)
	for i, t := range candidates {
		if t == leader {
			continue
		}
		// tries includes running and failed trials, so that those do not attract more.
		squaredTries += float64(t.tries * t.tries)
		lead := (means[i] - means[first]) / math.Sqrt(1/float64(t.tries)+1/float64(leader.tries))
		if lead < closest {
			challenger, closest = t, lead
		}
	}
	isDecided := squaredError == 0 || len(leader.losses) == 1 && closest > decisive*math.Sqrt(squaredError/repeats)
	switch {
	case !forced && repeats >= minRepeats && isDecided:
		return nil
	case float64(leader.tries*leader.tries) <= squaredTries: // the balance of Glynn and Juneja (2004)
		return leader.point
	}
	return challenger.point
}

// pickRepeat returns a point to repeat when no new one is left: one that has no score yet, or else one to retest, or
// else the least tried.
func (s *Searcher) pickRepeat(random *rand.Rand) space.Point {
	tried := slices.Clone(tail(s.begun, maxTrainingSet))
	tried = slices.DeleteFunc(tried, func(t *trial) bool { return t.invalid || !s.allows(t) })
	if len(s.locate(tried...)) == 0 {
		return nil
	}
	if s.retests() {
		lacksScore := func(t *trial) bool { return t.latest == nil && t.running == 0 && t.tries < maxFlakyTries }
		if i := slices.IndexFunc(tried, lacksScore); i >= 0 {
			return tried[i].point
		}
		if p := s.retest(random, true); p != nil {
			return p
		}
	}
	return slices.MinFunc(tried, func(a, b *trial) int { return a.tries - b.tries }).point
}

// allows reports whether a trial may be repeated. One that the user added need not have met the constraints.
func (s *Searcher) allows(t *trial) bool {
	if t.allowed == nil {
		t.allowed = new(s.permits(t.params))
	}
	return *t.allowed
}
