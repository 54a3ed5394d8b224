package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// bins is how many actions a number has.
	bins = 12
	// A trial's reward is its rank among the baseline trials before it. Whether a failure counts is judged from the
	// failureWindow trials before it.
	baseline, failureWindow = 20, 100
	// leak shrinks the logits at each step, which keeps every action possible.
	leak = 0.02
	// Replaying the last memory trials or more gives the policy, since the leak has erased those before.
	memory = 1024
)

var policyMethod = definition{
	Settings: settings{"rate": {Default: 0.5, Min: 0.001}},
	Make:     func(v values) method { return &policy{rate: v["rate"]} },
}

// policy is REINFORCE (Williams, 1992), with a softmax for each parameter.
type policy struct {
	rate float64
	// logits have learned from the trials that ended from first up to learned.
	logits         [][]float64
	first, learned int
}

func (p *policy) propose(s *Searcher, random *rand.Rand) space.Point {
	if first := max(0, len(s.done)/memory-1) * memory; p.logits == nil || first != p.first {
		p.first, p.learned, p.logits = first, first, make([][]float64, len(s.space.Dims))
		for i := range p.logits {
			p.logits[i] = make([]float64, actions(&s.space.Dims[i]))
		}
	}
	for ; p.learned < len(s.done); p.learned++ {
		t, before := s.done[p.learned], s.done[:p.learned]
		if t.losses == nil {
			window := s.locate(s.done[max(0, p.learned-failureWindow) : p.learned+1]...)
			if _, flaky := s.splitFailures(window); slices.Contains(flaky, t) {
				continue
			}
		}
		scored := slices.Clone(tail(before, baseline))
		scored = slices.DeleteFunc(scored, func(t *trial) bool { return t.losses == nil })
		p.learn(s, append(scored, t), s.randomAt(^uint64(p.learned)))
	}
	var point space.Point
	for try := range maxTries {
		// Flatten the distribution as its likeliest points turn out to be used up.
		point = p.sample(s, 1-float64(try)/maxTries, random)
		if s.accepts(point) {
			return point
		}
	}
	return s.nearestAccepted(p.sample(s, 1, random))
}

func actions(d *space.Dim) int {
	if d.Options != nil {
		return len(d.Options)
	}
	return int(min(d.Count(), bins))
}

// learn takes a gradient step for the last of the trials.
func (p *policy) learn(s *Searcher, trials []*trial, random *rand.Rand) {
	losses, last := scalars(trials, random), len(trials)-1
	advantage := 0.0
	for _, loss := range losses[:last] {
		if loss != losses[last] {
			advantage += math.Copysign(1/float64(last), loss-losses[last])
		}
	}
	t := s.locate(trials[last])[0]
	for i, logits := range p.logits {
		if math.IsNaN(t.point[i]) {
			continue
		}
		action := min(int(t.units[i]*bins), bins-1)
		if d := &s.space.Dims[i]; d.Count() == float64(len(logits)) {
			action = int(d.Index(t.point[i]))
		}
		probabilities := softmax(logits, 1)
		floats.Scale(1-leak, logits)
		floats.AddScaled(logits, -p.rate*advantage, probabilities)
		logits[action] += p.rate * advantage
	}
}

func (p *policy) sample(s *Searcher, sharpness float64, random *rand.Rand) space.Point {
	point := make(space.Point, len(p.logits))
	for i, logits := range p.logits {
		action, left, probabilities := 0, random.Float64(), softmax(logits, sharpness)
		for ; action < len(logits)-1 && left >= probabilities[action]; action++ {
			left -= probabilities[action]
		}
		if d := &s.space.Dims[i]; d.Count() == float64(len(logits)) {
			point[i] = d.Value(float64(action))
		} else {
			point[i] = d.FromUnit((float64(action) + random.Float64()) / bins)
		}
	}
	s.space.Repair(point, random)
	return point
}

func softmax(logits []float64, sharpness float64) []float64 {
	probabilities, greatest := make([]float64, len(logits)), floats.Max(logits)
	for i, logit := range logits {
		probabilities[i] = math.Exp(sharpness * (logit - greatest))
	}
	floats.Scale(1/floats.Sum(probabilities), probabilities)
	return probabilities
}
