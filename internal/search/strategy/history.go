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
	// A model is made of about mostRecalled trials, so that a proposal costs no more as a search goes on.
	mostRecalled = 240
	// recallPeriod is how many trials end between two choices of those.
	recallPeriod = 32
)

type trial struct {
	params string
	losses []float64
	// locate sets these, since most of a long past is never looked at again.
	point, units space.Point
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

// A recall is a choice among the first upTo trials that ended.
type recall struct {
	upTo   int
	trials []*trial
}

// recalled returns the trials to make a model of. While their period is the same, later calls only add to them.
func (s *Searcher) recalled() (trials []*trial, period int) {
	upTo := len(s.done) / recallPeriod * recallPeriod
	if upTo <= mostRecalled {
		return s.locate(s.done...), 0
	}
	if s.recall.upTo != upTo {
		s.recall = recall{upTo, s.choose(s.done[:upTo], mostRecalled)}
	}
	return slices.Concat(s.recall.trials, s.locate(s.done[upTo:]...)), upTo
}

// choose returns up to most of the trials, in order: a third of the best, a third of the latest, and the rest evenly spread.
func (s *Searcher) choose(trials []*trial, most int) (chosen []*trial) {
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

// best returns the places of the trials with the least loss or, of those with several, some of the Pareto front.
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
		at, _ := slices.BinarySearchFunc(places, t.losses[0], func(place int, loss float64) int { return cmp.Compare(trials[place].losses[0], loss) })
		if places = slices.Insert(places, at, i); len(places) > most {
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

// scalars returns one loss for each trial, which is infinite if it failed. Several are ranked, and
// weighed against each other as in ParEGO: anew at each call, or evenly if random is nil.
func scalars(trials []*trial, random *rand.Rand) []float64 {
	column := func(objective int) []float64 {
		losses := make([]float64, len(trials))
		for i, t := range trials {
			if losses[i] = math.Inf(1); t.losses != nil {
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
			if loss = weight * float64(rank); trials[i].losses == nil {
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

// order returns the places of the losses, from the least.
func order(losses []float64) []int {
	places := make([]int, len(losses))
	for i := range places {
		places[i] = i
	}
	slices.SortFunc(places, func(a, b int) int { return cmp.Or(cmp.Compare(losses[a], losses[b]), a-b) })
	return places
}
