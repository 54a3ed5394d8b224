package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/search/strategy"
	"github.com/corral-ml/corral/spec"
)

const (
	// A search ends if its first firstFailures trials all fail, or mostInvalid in a row are invalid.
	firstFailures = 5
	mostInvalid   = 10_000
	// A space counts as used up once mostTwins in a row have been networks that were tried before.
	mostTwins = 1000
)

// A pilot is a strategy at work.
type pilot struct {
	*driver
	// The trials of this run are the inherited ones, and those from firstOwn.
	inherited []int
	firstOwn  int

	searcher *strategy.Searcher
	// The searcher has been told of that many models, endings and revivals.
	begun, endings, revivals int
	invalid, twins           int
	// usedUp says why the searcher has no more to propose.
	usedUp error
}

// propose is the loop of a built-in strategy.
func (p *pilot) propose(ctx context.Context) error {
	l, usedUp := p.ledger, false
	for ctx.Err() == nil {
		var hopeless error
		err := l.await(ctx, func() bool {
			hopeless, p.sealed = p.hopeless(), l.halted == nil && l.idle() && (usedUp || l.exhausted())
			return hopeless != nil || p.sealed || !usedUp && l.room() > 0
		})
		if err = cmp.Or(err, hopeless); err != nil || p.sealed {
			return err
		}
		l.update(p.catchUp)
		params, err := p.searcher.Propose(ctx)
		if p.twins >= mostTwins {
			err = fmt.Errorf("%w, as far as %d trials in a row can tell: each was a network that had been tried", strategy.ErrUsedUp, mostTwins)
		}
		if usedUp = errors.Is(err, strategy.ErrUsedUp); usedUp {
			p.usedUp = err
		} else if err != nil {
			return err
		}
		l.update(func() {
			// A trial that has been added meanwhile may be this very one, or have taken its place.
			if !usedUp && p.begun == len(l.models) && !l.exhausted() {
				l.submit(Params(params))
			}
		})
	}
	return context.Cause(ctx)
}

// catchUp tells the searcher what has happened. It starts afresh once a model has come back from its ending.
func (p *pilot) catchUp() {
	l := p.ledger
	if p.searcher == nil || p.revivals != l.revivals {
		p.searcher, _ = strategy.New(p.record.Strategy, p.space, uint64(*p.record.Seed), p.record.Repeat) // newDriver has tried it
		p.begun, p.endings, p.revivals = 0, 0, l.revivals
	}
	beginUpTo := func(count int) {
		for ; p.begun < count; p.begun++ {
			if m := l.models[p.begun]; !l.isOld(m) {
				p.searcher.Begin(string(m.Params))
			}
		}
	}
	for m := range l.ended(p.endings) {
		if beginUpTo(m.ID + 1); m.Outdated {
			continue
		}
		p.tell(m)
		if p.twins++; m.Twin == nil {
			p.twins = 0
		}
		if p.invalid++; m.State != Invalid || m.ID < p.firstOwn {
			p.invalid = 0
		}
	}
	beginUpTo(len(l.models))
	p.endings, p.searcher.Spent = len(l.endings), 0
	if l.MaxTrials > 0 {
		p.searcher.Spent = float64(l.spent) / float64(l.MaxTrials)
	}
	if l.MaxDuration > 0 {
		p.searcher.Spent = max(p.searcher.Spent, float64(l.now())/float64(l.MaxDuration))
	}
}

// tell gives the searcher what a model's ending says of its params.
func (p *pilot) tell(m *Model) {
	l, params := p.ledger, string(m.Params)
	var reason spec.Reason
	if m.Cause != nil {
		reason = m.Cause.Reason
	}
	switch ran := l.models[*cmp.Or(m.Twin, &m.ID)]; {
	case m.State == Invalid:
		p.searcher.Reject(params)
	case m.State == Stopped && reason == ReasonBehind && len(ran.Curve) > 0:
		if r, whole := l.goal.result(ran, len(ran.Curve)-1); slices.ContainsFunc(r.Losses, math.IsNaN) {
			p.searcher.End(params, nil)
		} else if whole {
			p.searcher.Stop(params, r.Losses)
		} else {
			p.searcher.Skip(params)
		}
	case m.State == Stopped, reason == spec.ReasonNodeLost, reason == spec.ReasonPreempted:
		p.searcher.Skip(params)
	default:
		p.searcher.End(params, l.goal.losses(m.Scores))
	}
}

// checkConstraints fails if a new search could propose nothing, so that no pool is started for it.
func (p *pilot) checkConstraints(ctx context.Context) error {
	if !p.isNew || p.record.Custom != nil || look(p.ledger, p.ledger.exhausted) {
		return nil
	}
	p.ledger.update(p.catchUp)
	if _, err := p.searcher.Propose(ctx); !errors.Is(err, strategy.ErrUsedUp) {
		return err
	}
	return nil
}

// Unmet is an error with which Permits may refuse params, and name the rule that they fail.
type Unmet string

func (u Unmet) Error() string { return "the params do not meet " + string(u) }

// check is Permits as a constraint of the space.
func (o Options) check(params string) (string, error) {
	permitted, err := o.Permits(Params(params))
	if unmet, is := errors.AsType[Unmet](err); is {
		return cmp.Or(string(unmet), "Permits"), nil
	} else if err != nil || permitted {
		return "", err
	}
	return "Permits", nil
}

// hopeless says why there is no point in going on. It needs the lock.
func (p *pilot) hopeless() error {
	l := p.ledger
	if p.invalid >= mostInvalid {
		return fmt.Errorf("%d trials in a row were invalid; narrow the space, or add a constraint", mostInvalid)
	} else if l.counts[Trained] > 0 || l.counts[Failed] < firstFailures {
		return nil
	}
	// They are the first to start, since failures tend to be the first to end.
	first := slices.Clone(p.inherited[:min(firstFailures, len(p.inherited))])
	for id := p.firstOwn; id < len(l.models) && len(first) < firstFailures; id++ {
		if l.models[id].State != Invalid {
			first = append(first, id)
		}
	}
	if len(first) < firstFailures || slices.ContainsFunc(first, func(id int) bool { return l.models[id].State != Failed }) {
		return nil
	}
	return l.allFailed(fmt.Sprintf("its first %d trials failed", firstFailures))
}

// allFailed returns an error that shows the latest failure.
func (l *ledger) allFailed(what string) error {
	for _, id := range slices.Backward(l.endings) {
		if m := l.models[id]; m.State == Failed && m.Cause != nil {
			return errors.New(strings.TrimSpace(fmt.Sprintf("%s; trial %d %s\n%s", what, id, m.Cause.Message, m.Cause.Output)))
		}
	}
	return errors.New(what)
}

// leaveTo runs a custom strategy, and then waits for what it has submitted.
func (p *pilot) leaveTo(ctx context.Context) error {
	l := p.ledger
	defer l.Listen(Listener{Ended: func(Model) {
		l.update(func() {
			if err := p.hopeless(); err != nil {
				l.halt(err)
			}
		})
	}})()
	if err := p.record.Custom(ctx, lent{l}); err != nil {
		if halted := look(l, func() error { return l.halted }); halted != nil {
			return halted
		}
		return err
	}
	return l.await(ctx, func() bool {
		p.sealed = l.halted == nil && l.idle() && len(l.untold) == 0
		return p.sealed
	})
}

// A lent engine is the experiment's to close.
type lent struct{ Engine }

func (lent) Close() error { return nil }
