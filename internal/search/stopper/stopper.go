// Package stopper ends trials early whose learning curves fall behind.
package stopper

import (
	"container/heap"
	"math"

	"github.com/corral-ml/corral/internal/recipe"
)

// A Stopper judges curves of losses, in which less is better and NaN is worst. It is not safe for concurrent use.
type Stopper interface {
	// Judge is called each time that a trial's curve has grown by one, and reports whether the trial should stop.
	Judge(trial int, curve []float64) bool
	// Finished notes a trial that has run to its end.
	Finished(curve []float64)
}

var methods = map[string]recipe.Method[Stopper]{
	"median": {
		Settings: map[string]recipe.Setting{"grace": {Default: 1, Least: 0}, "trials": {Default: 3, Least: 1}},
		Make:     func(v map[string]float64) Stopper { return &median{grace: int(v["grace"]), trials: int(v["trials"])} },
	},
	"asha": {
		Settings: map[string]recipe.Setting{"grace": {Default: 1, Least: 1}, "factor": {Default: 3, Least: 2}},
		Make: func(v map[string]float64) Stopper {
			return &asha{grace: int(v["grace"]), factor: int(v["factor"]), rungs: map[int]*rung{}}
		},
	},
}

// New follows a recipe.
func New(name string) (Stopper, error) { return recipe.Make("early stopping", name, methods) }

func sane(loss float64) float64 {
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return math.Inf(1)
	}
	return loss
}

// median stops a trial whose best loss so far is worse than the median, over finished trials, of the mean up to that step.
type median struct {
	grace, trials int
	means         []split
}

func (m *median) Finished(curve []float64) {
	sum := 0.0
	for step, loss := range curve {
		if step == len(m.means) {
			m.means = append(m.means, split{})
		}
		sum += sane(loss)
		// Of two middle values, this takes the more lenient.
		m.means[step].add(sum/float64(step+1), func(count int) int { return count/2 + 1 })
	}
}

func (m *median) Judge(_ int, curve []float64) bool {
	step := len(curve)
	if step < m.grace || step > len(m.means) || m.means[step-1].count() < m.trials {
		return false
	}
	for _, loss := range curve {
		if sane(loss) <= m.means[step-1].bar() {
			return false
		}
	}
	return true
}

// asha is asynchronous successive halving (Li et al., 2020). At steps grace, grace*factor and so on,
// a trial goes on only if it is in the best part, one in factor, of all that have come that far.
type asha struct {
	grace, factor int
	rungs         map[int]*rung
}

type rung struct {
	losses split
	// reached keeps a trial that is tried again from counting twice.
	reached map[int]bool
}

func (*asha) Finished([]float64) {}

func (a *asha) Judge(trial int, curve []float64) bool {
	step := a.grace
	for step < len(curve) {
		step *= a.factor
	}
	if step != len(curve) {
		return false
	} else if a.rungs[step] == nil {
		a.rungs[step] = &rung{reached: map[int]bool{}}
	}
	r, loss := a.rungs[step], sane(curve[step-1])
	if !r.reached[trial] {
		r.reached[trial] = true
		r.losses.add(loss, func(count int) int { return (count + a.factor - 1) / a.factor })
	}
	return loss > r.losses.bar() || math.IsInf(loss, 1)
}

// A split keeps the least of its values apart from the rest, at a cost that barely grows with their number.
type split struct {
	// least holds its values negated, so that its top is the greatest.
	least, rest floats
}

func (s *split) count() int { return len(s.least) + len(s.rest) }

// bar returns the greatest of the least.
func (s *split) bar() float64 { return -s.least[0] }

// add takes a value. Kept says how many of a count are the least.
func (s *split) add(value float64, kept func(count int) int) {
	heap.Push(&s.least, -value)
	heap.Push(&s.rest, -heap.Pop(&s.least).(float64))
	for len(s.least) < kept(s.count()) {
		heap.Push(&s.least, -heap.Pop(&s.rest).(float64))
	}
}

type floats []float64

func (f floats) Len() int           { return len(f) }
func (f floats) Less(i, j int) bool { return f[i] < f[j] }
func (f floats) Swap(i, j int)      { f[i], f[j] = f[j], f[i] }
func (f *floats) Push(value any)    { *f = append(*f, value.(float64)) }

func (f *floats) Pop() (last any) {
	last, *f = (*f)[len(*f)-1], (*f)[:len(*f)-1]
	return last
}
