package strategy

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/corral-ml/corral/internal/search/pareto"
	"github.com/corral-ml/corral/internal/search/space"
)

const (
	// A model is fitted to about maxTrainingSet trials, so that a proposal costs no more as a search goes on.
	maxTrainingSet = 240
	// selectionPeriod is how many trials end between two selections of those.
	selectionPeriod = 32
)

// A configuration sums up the trials of one set of params.
type configuration struct {
	tries, running, failures int
	// latest is its last trial with losses.
	latest *trial
	// allowed caches whether it meets the constraints.
	allowed *bool
}

type trial struct {
	params string
	*configuration
	// losses are nil if it failed. Under repeat they are the mean of its configuration's draws so far, whose squared
	// deviations add up to squaredError. A trial that was stopped early has losses, but counts as no draw.
	losses       []float64
	draws        int
	squaredError float64
	// invalid means that it failed because of its params.
	invalid bool
	// replaced, unless it is zero, is the index in done of a later trial whose mean includes this one.
	replaced int
	// locate sets these on demand, since most of a long history is never looked at again.
	point, units space.Point
}

// Begin notes a trial of params that the space has rendered.
func (s *Searcher) Begin(params string) {
	c := s.seen[params]
	if c == nil {
		c = new(configuration)
		s.seen[params] = c
	}
	c.tries, c.running = c.tries+1, c.running+1
	t := &trial{params: params, configuration: c}
	s.begun, s.pending = append(s.begun, t), append(s.pending, t)
}

// Skip ends a begun trial that says nothing of its params, such as one that was cancelled.
func (s *Searcher) Skip(params string) { s.take(params) }

func (s *Searcher) take(params string) *trial {
	i := slices.IndexFunc(s.pending, func(t *trial) bool { return t.params == params })
	t := s.pending[i]
	t.running, s.pending = t.running-1, slices.Delete(s.pending, i, i+1)
	return t
}

// End notes a begun trial's losses, for which less is better. One that failed, for whatever cause, has none.
func (s *Searcher) End(params string, losses []float64) {
	t := s.take(params)
	second := t.failures > 0 && t.latest == nil
	if losses == nil {
		t.failures++
		s.done = append(s.done, t)
		if second {
			s.failedAgain++
		}
		return
	}
	if second {
		s.recovered++
	}
	s.finished = append(tail(s.finished, maxTrainingSet), losses)
	t.losses, t.draws = losses, 1
	if s.repeat && t.latest != nil && t.latest.draws > 0 {
		before := t.latest
		t.losses, t.draws, t.squaredError = slices.Clone(losses), before.draws+1, before.squaredError
		for i, loss := range losses {
			gap, share := loss-before.losses[i], 1/float64(t.draws)
			t.losses[i], t.squaredError = before.losses[i]+gap*share, t.squaredError+gap*gap*(1-share)
		}
	}
	s.score(t)
}

// Reject ends a begun trial whose params are at fault.
func (s *Searcher) Reject(params string) {
	t := s.take(params)
	t.invalid, s.done = true, append(s.done, t)
}

// Stop ends a begun trial that fell behind, with its latest losses. These need not be on the scale of final losses, so
// they count as no better than the median of those.
func (s *Searcher) Stop(params string, losses []float64) {
	t := s.take(params)
	if t.latest != nil && t.latest.draws > 0 {
		return
	}
	t.losses = slices.Clone(losses)
	for i := range losses {
		var finals []float64
		for _, other := range s.finished {
			finals = append(finals, other[i])
		}
		slices.Sort(finals)
		if finals != nil {
			t.losses[i] = max(losses[i], finals[len(finals)/2])
		}
	}
	s.score(t)
}

func (s *Searcher) score(t *trial) {
	if s.repeat && t.latest != nil {
		t.latest.replaced = len(s.done)
	}
	t.latest, s.done = t, append(s.done, t)
}

// withoutReplaced leaves out the trials that have been replaced by one of the first upTo that ended.
func withoutReplaced(trials []*trial, upTo int) []*trial {
	return slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return t.replaced > 0 && t.replaced < upTo })
}

func (s *Searcher) locate(trials ...*trial) []*trial {
	for _, t := range trials {
		if t.point == nil {
			t.point, _ = s.space.Locate(t.params) // the space rendered them
			t.units = s.units(t.point)
		}
	}
	return trials
}

// tail returns the last count items, or all if there are fewer.
func tail[T any](items []T, count int) []T { return items[max(0, len(items)-count):] }

// A selection is a subset of the first upTo trials that ended.
type selection struct {
	upTo   int
	trials []*trial
}

// trainingSet returns the trials to fit a model to, in order. Most calls only add to the last call's result.
func (s *Searcher) trainingSet() []*trial {
	upTo := len(s.done) / selectionPeriod * selectionPeriod
	if upTo <= maxTrainingSet {
		return s.locate(withoutReplaced(s.done, len(s.done))...)
	}
	if s.selection.upTo != upTo {
		s.selection = selection{upTo, s.choose(upTo, maxTrainingSet)}
	}
	return withoutReplaced(slices.Concat(s.selection.trials, s.locate(s.done[upTo:]...)), len(s.done))
}

// choose returns up to most of the first upTo trials that ended, in order. A third are the best, a third are the
// latest, and the rest are evenly spread.
func (s *Searcher) choose(upTo, most int) (chosen []*trial) {
	trials := s.done[:upTo]
	if s.repeat {
		trials = withoutReplaced(trials, upTo)
	}
	if len(trials) <= most {
		return s.locate(trials...)
	}
	third := most / 3
	places := best(trials, third)
	for i := range third {
		places = append(places, len(trials)-1-i, i*(len(trials)-third)/third)
	}
	slices.Sort(places)
	for _, i := range slices.Compact(places) {
		chosen = append(chosen, trials[i])
	}
	return s.locate(chosen...)
}

// best returns the indices of the trials with the least loss or, for several objectives, some of the Pareto front.
func best(trials []*trial, most int) (places []int) {
	if objectives(trials) > 1 {
		front := pareto.Front(len(trials), func(i int) []float64 { return trials[i].losses })
		for i := range min(most, len(front)) {
			places = append(places, front[i*len(front)/min(most, len(front))])
		}
		return places
	}
	bar := math.Inf(1)
	for i, t := range trials {
		if t.losses == nil || t.losses[0] >= bar {
			continue
		}
		at, _ := slices.BinarySearchFunc(places, t.losses[0], func(place int, loss float64) int {
			return cmp.Compare(trials[place].losses[0], loss)
		})
		places = slices.Insert(places, at, i)
		if len(places) > most {
			places, bar = places[:most], trials[places[most-1]].losses[0]
		}
	}
	return places
}

func objectives(trials []*trial) int {
	if i := slices.IndexFunc(trials, func(t *trial) bool { return t.losses != nil }); i >= 0 {
		return len(trials[i].losses)
	}
	return 0
}

// scalars returns one loss for each trial, which is infinite if it failed. Several objectives are ranked and combined
// as in ParEGO, with random weights, or with equal ones if random is nil.
func scalars(trials []*trial, random *rand.Rand) []float64 {
	column := func(objective int) []float64 {
		losses := make([]float64, len(trials))
		for i, t := range trials {
			losses[i] = math.Inf(1)
			if t.losses != nil {
				losses[i] = t.losses[objective]
			}
		}
		return losses
	}
	count := objectives(trials)
	if count <= 1 {
		return column(0)
	}
	const summed = 0.05
	worst, sums := make([]float64, len(trials)), make([]float64, len(trials))
	for objective := range count {
		weight, losses := 1.0, column(objective)
		if random != nil {
			weight = random.ExpFloat64()
		}
		sorted := slices.Sorted(slices.Values(losses))
		for i, loss := range losses {
			rank, _ := slices.BinarySearch(sorted, loss)
			loss = weight * float64(rank)
			if trials[i].losses == nil {
				loss = math.Inf(1)
			}
			worst[i], sums[i] = max(worst[i], loss), sums[i]+loss
		}
	}
	for i := range worst {
		worst[i] += summed * sums[i]
	}
	return worst
}

// order returns the indices of the losses, in ascending order.
func order(losses []float64) []int {
	places := make([]int, len(losses))
	for i := range places {
		places[i] = i
	}
	slices.SortFunc(places, func(a, b int) int { return cmp.Or(cmp.Compare(losses[a], losses[b]), a-b) })
	return places
}
