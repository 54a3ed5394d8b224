package search

import (
	"fmt"
	"math"

	"github.com/corral-ml/corral/internal/search/stopper"
	"github.com/corral-ml/corral/internal/training/reports"
)

// A detail is what an intermediate result has beside its first metric. Every number in it is finite.
type detail struct {
	Epoch *float64 `json:"epoch,omitempty"`
	Step  *float64 `json:"step,omitempty"`
	// Others are the other metrics, if the result has them all. One that was not finite is nil.
	Others []*float64 `json:"others,omitempty"`
}

func ifFinite(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}

func (g goal) detail(result []byte) (d detail) {
	for _, field := range reports.Fields(result) {
		switch value, isNumber := field.Number(); {
		case !isNumber || !reports.IsCounter(field.Name):
		case field.Name == "epoch":
			d.Epoch = ifFinite(value)
		case d.Step == nil || field.Name == "global_step":
			d.Step = ifFinite(value)
		}
	}
	if len(g.signs) == 1 {
		return d
	}
	if scores, err := g.scores(result, len(g.signs)); err == nil {
		for _, score := range scores[1:] {
			d.Others = append(d.Others, ifFinite(score))
		}
	}
	return d
}

// result returns the intermediate result at that index of a model's curve, and whether it has every metric.
func (g goal) result(m *Model, place int) (r stopper.Result, whole bool) {
	d, scores := m.details[place], []float64{m.Curve[place]}
	for _, other := range d.Others {
		if other == nil {
			other = new(math.NaN())
		}
		scores = append(scores, *other)
	}
	return stopper.Result{Epoch: d.Epoch, Step: d.Step, Losses: g.losses(scores)}, len(scores) == len(g.signs)
}

// loadStopper gives the stopper the curves of the models that have ended.
func (c *controller) loadStopper() {
	for m := range c.ended(0) {
		if !m.usesBudget() && m.State != Invalid || m.Outdated {
			continue
		}
		for place := range m.Curve {
			if r, whole := c.goal.result(m, place); whole {
				c.stopper.Add(m.ID, r)
			}
		}
		if m.State == Trained {
			c.stopper.Finish(m.ID)
		}
	}
}

// checkEarlyStop stops the attempt if its latest result is behind.
func (a *attempt) checkEarlyStop() {
	c, m := a.controller, a.controller.models[a.id]
	last := len(m.Curve) - 1
	if c.isOld(m) {
		return
	}
	if last == 0 {
		c.stopper.Forget(a.id) // it may have been tried before
	}
	r, whole := c.goal.result(m, last)
	if !whole {
		c.warnOfPartialResults.Do(func() {
			c.status.Say(fmt.Sprintf("warning: early stopping ends no trial on an intermediate result that lacks a "+
				"metric, as trial %d's does, since the trial may be on the Pareto front; report all %d metrics in each",
				a.id, len(c.goal.signs)))
		})
		return
	}
	if !c.stopper.ShouldStop(a.id, r) || a.final != nil || a.abandoned {
		return
	}
	where := fmt.Sprint("step ", last+1)
	if r.Step != nil {
		where = fmt.Sprintf("step %.15g", *r.Step)
	} else if r.Epoch != nil {
		where = fmt.Sprintf("epoch %.15g", *r.Epoch)
	}
	message := fmt.Sprintf("fell behind, with %.6g at %s", m.Curve[last], where)
	a.endAs(Stopped, Cause{Reason: ReasonBehind, Message: message})
}
