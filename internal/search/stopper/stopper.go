// Package stopper ends trials early whose learning curves fall behind.
//
// A decision depends only on the curves as they stand, not on the order in which their results arrived.
package stopper

import (
	"iter"
	"math"
	"slices"

	"github.com/corral-ml/corral/internal/search/methodspec"
)

// A trial is compared with the latest maxPeers others, so that a decision costs no more as a search goes on.
const maxPeers = 1000

// A Result is an intermediate result. It has a loss for each objective. Less is better, and a loss that is not finite
// is worst.
type Result struct {
	// Epoch and Step are its counters, if it has them.
	Epoch, Step *float64
	Losses      []float64
}

// A Stopper is not safe for concurrent use.
type Stopper struct {
	rule   rule
	curves map[int]*curve
	// begun and finished list trials by id.
	begun, finished []entry

	// These describe the search's counters. A counter is coarse if several results have shared a value of it.
	fromZero, coarse [axes]bool
	// withinEpochs means that results come between the ends of epochs, and stepsWrap that the step count restarts in
	// each epoch.
	withinEpochs, stepsWrap bool
}

type entry struct {
	trial int
	*curve
}

// New returns the stopper for a method such as "asha:grace=2".
func New(name string) (*Stopper, error) {
	r, err := methodspec.Make("early stopping", name, rules)
	return &Stopper{rule: r, curves: map[int]*curve{}}, err
}

func insert(entries []entry, e entry) []entry {
	place, _ := slices.BinarySearchFunc(entries, e, func(a, b entry) int { return a.trial - b.trial })
	return slices.Insert(entries, place, e)
}

// Forget drops a trial's results.
func (s *Stopper) Forget(trial int) {
	if c := s.curves[trial]; c != nil {
		c.series = [axes]series{}
	}
}

// Finish notes a trial that has run to its end.
func (s *Stopper) Finish(trial int) {
	if c := s.curves[trial]; c != nil && !c.finished {
		c.finished, s.finished = true, insert(s.finished, entry{trial, c})
	}
}

// ShouldStop adds a trial's next result, and reports whether the trial should stop.
func (s *Stopper) ShouldStop(trial int, r Result) bool {
	advance, c := s.Add(trial, r), s.curves[trial]
	behind := func(by axis) bool {
		v := comparison{Stopper: s, curve: c, by: by, best: c.series[by].best}
		v.own = v.settled(c)
		if s.fromZero[by] {
			v.shift = 1
		}
		return advance[by] > 0 && len(v.own) > 0 && s.rule.behind(v)
	}
	switch {
	case r.Epoch == nil && r.Step == nil:
		return behind(byCount)
	case r.Epoch == nil, r.Step != nil && s.withinEpochs && !s.stepsWrap:
		return behind(byStep)
	case r.Step != nil && math.IsInf(advance[byEpoch], 1): // it is not yet known whether the epoch has ended
		return behind(byEpoch) && behind(byStep)
	}
	return behind(byEpoch)
}

// Add notes a trial's next result, and returns how far that has taken the trial along each axis.
func (s *Stopper) Add(trial int, r Result) (advance [axes]float64) {
	c := s.curves[trial]
	if c == nil {
		c = new(curve)
		s.curves[trial], s.begun = c, insert(s.begun, entry{trial, c})
	}
	losses := slices.Clone(r.Losses)
	for i, loss := range losses {
		if math.IsNaN(loss) || math.IsInf(loss, 0) {
			losses[i] = math.Inf(1)
		}
	}
	places := [axes]*float64{byEpoch: r.Epoch, byStep: r.Step}
	if r.Epoch == nil && r.Step == nil {
		places[byCount] = new(float64(len(c.series[byCount].points) + 1))
	}
	for by, at := range places {
		if at != nil {
			advance[by] = c.series[by].add(*at, losses)
			s.fromZero[by] = s.fromZero[by] || *at == 0
			s.coarse[by] = s.coarse[by] || advance[by] == 0
		}
	}
	if r.Epoch != nil && r.Step != nil {
		midEpoch := advance[byEpoch] == 0 && advance[byStep] > 0 || *r.Epoch != math.Floor(*r.Epoch)
		s.withinEpochs = s.withinEpochs || midEpoch
		s.stepsWrap = s.stepsWrap || advance[byEpoch] > 0 && advance[byStep] <= 0
	}
	return advance
}

// A comparison is of one trial with its peers, along one axis.
type comparison struct {
	*Stopper
	curve *curve
	by    axis
	own   []point
	best  []float64
	// shift makes the axis count from 1.
	shift float64
}

// settled returns the points that no later result will replace.
func (r comparison) settled(c *curve) []point {
	points := c.series[r.by].points
	if r.coarse[r.by] && !c.finished && len(points) > 0 {
		return points[:len(points)-1]
	}
	return points
}

// peers yields the points up to at of each other trial that has some and has come as far as reached. So no trial is
// measured against a later step.
func (r comparison) peers(among []entry, reached, at float64) iter.Seq[[]point] {
	return func(yield func([]point) bool) {
		count := 0
		for _, other := range slices.Backward(among) {
			points := r.settled(other.curve)
			if other.curve == r.curve || len(points) == 0 || points[len(points)-1].at < reached || points[0].at > at {
				continue
			}
			count++
			if count > maxPeers || !yield(upTo(points, at)) {
				return
			}
		}
	}
}
