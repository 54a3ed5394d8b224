package strategy

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

const (
	// maxCuts bounds the thresholds of one parameter that a region's first condition may have.
	maxCuts = 8
	// A region of each kind costs this much, plus the logarithm of how many such regions there are. The cost is high,
	// since a region that is wrongly blamed may hide the optimum for good, while a missed one takes only a few more
	// trials.
	ballCost, boxCost, pairCost = 3, 3, 6
	// A configuration that fails is tried up to maxFlakyTries times, once minFlaky trials seem to have failed by
	// chance.
	maxFlakyTries, minFlaky = 3, 5
)

// splitFailures separates the trials that say something about their params from those that seem to have failed by
// chance. All must have been located.
//
// It weighs two explanations of a failure: that any trial fails at some unknown rate, or that it lies in a region where
// all fail. A region is blamed if it raises the likelihood by more than it costs to describe.
func (s *Searcher) splitFailures(trials []*trial) (informative, flaky []*trial) {
	if !slices.ContainsFunc(trials, func(t *trial) bool { return t.losses == nil && !t.invalid }) {
		return trials, nil
	}
	scored := newSet(trials, func(t *trial) bool { return t.losses != nil })
	failed := newSet(trials, func(t *trial) bool { return t.losses == nil })
	balls, nearest := s.balls(trials, failed)
	regions := append(s.boxes(trials, scored, failed), balls...)
	likelihood := func(failures int) float64 { // for an unknown rate, under a uniform prior
		a, _ := math.Lgamma(float64(failures + 1))
		b, _ := math.Lgamma(float64(failures + scored.count() + 2))
		return a - b
	}
	// Regions are taken greedily, up to the number that explains the failures best.
	left := newSet(trials, func(t *trial) bool { return t.losses == nil && !t.invalid })
	byChance, highest, costs := left, likelihood(left.count()), 0.0
	for left.count() > 0 {
		var next *region
		worth := 0.0
		for i := range regions {
			if own := float64(regions[i].common(left)) / regions[i].cost; own > worth {
				next, worth = &regions[i], own
			}
		}
		left, costs = left.without(next.set), costs+next.cost // each failure has a ball
		if own := likelihood(left.count()) - costs; own > highest {
			byChance, highest = left, own
		}
	}
	// A failure also counts as part of a region if its nearest trial is in one.
	for i, t := range trials {
		if other := nearest[i]; byChance.has(i) && (other < 0 || scored.has(other) || byChance.has(other)) {
			flaky = append(flaky, t)
		} else {
			informative = append(informative, t)
		}
	}
	return informative, flaky
}

// worthRetrying returns the flaky trials whose configurations have had no score. It returns none once retried trials
// tend to fail again, which shows that they do not fail by chance.
func (s *Searcher) worthRetrying(flaky []*trial) []*trial {
	if len(flaky) < minFlaky || s.failedAgain > 1+2*s.recovered {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(flaky), func(t *trial) bool {
		return t.latest != nil || t.running > 0 || t.tries >= maxFlakyTries
	})
}

// A region holds trials, none of which has a score. Its cost is a log-likelihood.
type region struct {
	set
	cost float64
}

// balls returns, for each failure, the region up to the nearest trial with a score. nearest has the index of each
// failure's nearest trial, or -1.
func (s *Searcher) balls(trials []*trial, failed set) (balls []region, nearest []int) {
	nearest, distances := slices.Repeat([]int{-1}, len(trials)), make([]float64, len(trials))
	for i, centre := range trials {
		if !failed.has(i) {
			continue
		}
		radius, least := math.Inf(1), math.Inf(1)
		for j, t := range trials {
			distances[j] = s.distance(centre.units, t.units)
			if t.losses != nil {
				radius = min(radius, distances[j])
			}
			if j != i && (distances[j] < least || distances[j] == least && t.losses != nil) {
				nearest[i], least = j, distances[j]
			}
		}
		ball := make(set, len(failed))
		for j, distance := range distances {
			if distance < radius || j == i {
				ball.add(j)
			}
		}
		balls = append(balls, region{ball, ballCost + math.Log(float64(len(trials)))})
	}
	return balls, nearest
}

// boxes returns the regions that one or two conditions define, such as a high rate, or a wide layer with a large batch.
func (s *Searcher) boxes(trials []*trial, scored, failed set) (boxes []region) {
	thresholdSets := s.thresholdSets(trials, failed)
	cost := math.Log(float64(2 * len(s.space.Dims)))
	narrow := func(within set, nested []set, cost float64) {
		var widest set
		for _, condition := range nested {
			if condition.meets(within, scored) {
				break
			}
			widest = condition
		}
		if widest != nil && widest.common(within) > 1 {
			boxes = append(boxes, region{widest.within(within), cost})
		}
	}
	all := newSet(trials, func(*trial) bool { return true })
	for _, nested := range thresholdSets {
		narrow(all, nested, cost+boxCost)
		for cut := len(nested) - 1; cut >= 0; cut -= 1 + len(nested)/maxCuts {
			for _, other := range thresholdSets {
				narrow(nested[cut], other, 2*cost+pairCost)
			}
		}
	}
	return boxes
}

// thresholdSets returns the sets of trials that meet a condition on one parameter: that it has some option, or that it
// lies beyond the value of some failure. Each list is of nested sets, the narrowest first.
func (s *Searcher) thresholdSets(trials []*trial, failed set) (thresholdSets [][]set) {
	for dim := range s.space.Dims {
		a := axis{Dim: &s.space.Dims[dim]}
		a.rank()
		var places []int
		for i, t := range trials {
			if !math.IsNaN(t.point[dim]) {
				places = append(places, i)
			}
		}
		value := func(place int) float64 {
			if a.Options != nil && a.ranks != nil {
				return float64(a.ranks[int(trials[place].point[dim])])
			}
			return trials[place].point[dim]
		}
		slices.SortFunc(places, func(i, j int) int { return cmp.Compare(value(i), value(j)) })
		// levels has the trials with each value, in order.
		var levels []set
		for k, place := range places {
			if k == 0 || value(place) != value(places[k-1]) {
				levels = append(levels, make(set, len(failed)))
			}
			levels[len(levels)-1].add(place)
		}
		for _, level := range levels {
			if a.Options != nil && level.common(failed) > 1 {
				thresholdSets = append(thresholdSets, []set{level})
			}
		}
		if a.Options != nil && (a.ranks == nil || len(a.Options) <= 2) {
			continue
		}
		for range 2 { // from below, and from above
			var nested []set
			beyond := make(set, len(failed))
			for _, level := range levels {
				beyond.addAll(level)
				if level.common(failed) > 0 {
					nested = append(nested, slices.Clone(beyond))
				}
			}
			thresholdSets = append(thresholdSets, nested)
			slices.Reverse(levels)
		}
	}
	return thresholdSets
}

// A set is a bit set of indices into some trials.
type set []uint64

func newSet(trials []*trial, holds func(*trial) bool) set {
	s := make(set, (len(trials)+63)/64)
	for i, t := range trials {
		if holds(t) {
			s.add(i)
		}
	}
	return s
}

func (s set) add(i int)      { s[i/64] |= 1 << (i % 64) }
func (s set) has(i int) bool { return s[i/64]>>(i%64)&1 == 1 }
func (s set) count() int     { return s.common(s) }

func (s set) addAll(other set) {
	for i := range s {
		s[i] |= other[i]
	}
}

// common counts what is in both.
func (s set) common(other set) (count int) {
	for i := range s {
		count += bits.OnesCount64(s[i] & other[i])
	}
	return count
}

// meets reports whether anything is in all three.
func (s set) meets(a, b set) bool {
	for i := range s {
		if s[i]&a[i]&b[i] != 0 {
			return true
		}
	}
	return false
}

func (s set) within(other set) set { return s.without(s.without(other)) }

func (s set) without(other set) set {
	rest := slices.Clone(s)
	for i := range rest {
		rest[i] &^= other[i]
	}
	return rest
}
