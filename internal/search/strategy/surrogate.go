package strategy

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/gp"
	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// maxFitted bounds the trials that a kernel is fitted to.
	maxFitted = 180
	// A gain below this share of the losses' range is negligible. Every second trial then goes to another basin.
	negligibleShare = 2e-4
)

var surrogateMethod = definition{
	Settings: settings{"startup": {Default: 10, Min: 2}},
	Make:     func(v values) method { return &surrogate{startup: int(v["startup"])} },
}

// surrogate is Bayesian optimisation. A Gaussian process models the loss, and the next trial is where the expected
// improvement is greatest.
type surrogate struct {
	startup  int
	encoding *encoding
	// The process has the points of the held trials. Its kernel was fitted when fitted trials had ended.
	process *gp.Process
	fitted  int
	held    []*trial
}

func (m *surrogate) propose(s *Searcher, random *rand.Rand) space.Point {
	trials, flaky := s.splitFailures(s.trainingSet())
	losses := scalars(trials, random)
	warps := warpsOf(losses)
	if len(s.begun) < m.startup || len(trials) < m.startup/2 || warps == nil {
		return s.farthestSample(trials, random)
	}
	m.update(s, trials)
	values, _ := observe(m.process, warps)
	a := &acquisition{
		Searcher: s, encoding: m.encoding, process: m.process, random: random, incumbent: slices.Min(values),
	}
	// A running trial is assumed to end as predicted, which leaves nothing to gain near it.
	for _, t := range s.locate(tail(s.pending, maxTrainingSet)...) {
		a.incumbent = min(a.incumbent, m.process.AddPredicted(m.encoding.features(t.point)))
	}
	// The next trial may gain through noise alone. But if it could lie right beside a running trial, counting the noise
	// would pull it there.
	if len(s.pending) == 0 || !slices.ContainsFunc(m.encoding.axes, axis.isSmooth) {
		a.noiseShare = 1
	}
	defer m.process.Truncate(len(trials))
	ranked := order(losses)
	found := a.search(trials[ranked[0]].point, trials[ranked[1]].point)
	// A configuration that crashed by chance is as good as untried. It does not keep a space from being used up,
	// though.
	for _, t := range s.worthRetrying(flaky) {
		score := m.process.LogEI(m.encoding.features(t.point), a.incumbent, a.noiseShare, nil)
		if found != nil && score > a.highest && s.allows(t) {
			found, a.highest = t.point, score
		}
	}
	negligible := math.Log(negligibleShare * (slices.Max(values) - slices.Min(values)))
	if a.highest < negligible && len(s.begun)%2 == 0 {
		if other := a.searchOtherBasins(trials, ranked, values, negligible); other != nil {
			return other
		}
	}
	return found
}

// update gives the process the trials. Its kernel is fitted again whenever their number has grown by a fifth.
func (m *surrogate) update(s *Searcher, trials []*trial) {
	if m.encoding == nil {
		m.encoding = newEncoding(s.space)
	}
	due := 1
	for next := 2; next <= len(s.done); next += 1 + next/5 {
		due = next
	}
	if m.process == nil || due != m.fitted {
		informative, _ := s.splitFailures(s.choose(due, maxFitted))
		m.process, m.fitted, m.held = &gp.Process{Kernel: m.fit(informative)}, due, nil
	}
	same := 0
	for same < min(len(trials), len(m.held)) && trials[same] == m.held[same] {
		same++
	}
	m.process.Truncate(same)
	for _, t := range trials[same:] {
		m.process.Add(m.encoding.features(t.point), max(t.draws, 1))
	}
	m.held = trials
}

func (m *surrogate) fit(trials []*trial) gp.Kernel {
	prior, warps := m.encoding.prior, warpsOf(scalars(trials, nil))
	if warps == nil {
		return gp.Kernel{Weights: prior.Weights, Noise: prior.Noise}
	}
	x, draws := make([][]float64, len(trials)), make([]int, len(trials))
	for i, t := range trials {
		x[i], draws[i] = m.encoding.features(t.point), max(t.draws, 1)
	}
	return gp.Fit(x, draws, prior, func(p *gp.Process) float64 {
		_, likelihood := observe(p, warps)
		return likelihood
	})
}

// A warp is the losses on a scale that may suit a Gaussian process better.
type warp struct {
	values      []float64
	logJacobian float64
}

// warpsOf returns scales from the nearly linear to one that flattens all but the best losses, since a few diverged
// trials would otherwise drown the differences that matter. It returns none if the losses are all equal.
func warpsOf(losses []float64) (warps []warp) {
	sorted := slices.Sorted(slices.Values(losses))
	sorted = slices.DeleteFunc(sorted, func(loss float64) bool { return math.IsInf(loss, 1) })
	distinct := slices.Compact(sorted)
	if len(distinct) < 2 {
		return nil
	}
	least, worst := distinct[0]/2, distinct[len(distinct)-1]/2 // halves, so that no difference overflows
	typical := max(distinct[len(distinct)/2]/2-least, (worst-least)*1e-100, math.SmallestNonzeroFloat64)
	for _, bend := range []float64{30, 3, 1, 0.3} {
		w := warp{values: make([]float64, len(losses))}
		for i, loss := range losses {
			w.values[i] = math.Log(bend + (min(loss/2, worst)-least)/typical)
			w.logJacobian -= w.values[i]
		}
		warps = append(warps, w)
	}
	return warps
}

// observe gives a process the likeliest of the warps.
func observe(p *gp.Process, warps []warp) (values []float64, likelihood float64) {
	for i, w := range warps {
		if own := p.Observe(w.values) + w.logJacobian; i == 0 || own > likelihood {
			values, likelihood = w.values, own
		}
	}
	p.Observe(values)
	return values, likelihood
}

// farthestSample returns, of a few random draws, the one that is farthest from every trial.
func (s *Searcher) farthestSample(trials []*trial, random *rand.Rand) (farthest space.Point) {
	const draws = 4
	trials, greatest := slices.Concat(trials, s.locate(tail(s.pending, maxTrainingSet)...)), -1.0
	for range draws {
		p := s.space.Sample(random)
		units, least := s.units(p), math.Inf(1)
		for _, t := range trials {
			least = min(least, s.distance(units, t.units))
		}
		if least > greatest && s.accepts(p) {
			farthest, greatest = p, least
		}
	}
	return farthest
}
