package search

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/text/terminal"
)

// A backEnd is what differs between engines. Its methods do not call the ledger, but for open, advance and the functions that they are given.
type backEnd interface {
	open(ctx context.Context, l *ledger) error
	// check says why params could never run.
	check(Params) error
	// start begins an attempt, and calls its end once, however that goes.
	start(*attempt)
	// now is the time since open, and after sets an alarm on that clock.
	now() time.Duration
	after(time.Duration, func()) (cancel func())
	// advance does what is next on a simulated clock, and reports whether it has.
	advance() bool
	close()
}

// A ledger is every Engine. It holds the models, the queue and the budget, and rules on each change.
type ledger struct {
	*setup
	// name is the search's, and run that of its trials' folder.
	name, run string
	status    *terminal.Status
	seed      int64
	repeat    bool
	// store, if set, keeps each event, and log each trial's output.
	store func(event) error
	log   func(trial int, text []byte)
	// paced keeps a simulated clock from moving by itself.
	paced bool

	mu sync.Mutex
	*past
	// changed is closed, and replaced, at each change that somebody waits for.
	changed chan struct{}
	// earlier is the time that past runs took.
	earlier time.Duration
	queue   []int
	// attempts hold the slots, until their processes have let go.
	attempts     []*attempt
	opened       bool
	halted       error
	cancelBudget func()
	closing      sync.Once
	audience

	warnOfPartialResults sync.Once
}

func newLedger(s *setup, name, run string, p *past, status *terminal.Status) *ledger {
	l := &ledger{setup: s, name: name, run: run, status: status, past: p, earlier: p.clock, cancelBudget: func() {}}
	for _, m := range p.models {
		if !m.State.Ended() {
			l.queue = append(l.queue, m.ID)
		}
	}
	if s.stopper != nil {
		l.teachStopper()
	}
	return l
}

func (l *ledger) open(ctx context.Context) error {
	if l.table != nil {
		for _, note := range l.table.Notes {
			l.status.Say("warning: " + note)
		}
	}
	if err := l.backEnd.open(ctx, l); err != nil {
		return err
	}
	l.update(func() {
		l.opened = true
		l.watchBudget()
	})
	return nil
}

// update makes a change, and starts what it has made room for.
func (l *ledger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	for l.opened && l.halted == nil && len(l.queue) > 0 && len(l.attempts) < l.slots && !l.timeIsUp() {
		id := l.queue[0]
		l.queue = l.queue[1:]
		l.begin(id, "", tally{})
	}
	l.wake()
}

func (l *ledger) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// record stores an event and applies it. What cannot be stored halts the engine.
func (l *ledger) record(e event) {
	e.Version, e.At = formatVersion, l.now()
	if l.store != nil {
		if err := l.store(e); err != nil {
			l.halt(fmt.Errorf("store the search: %w", err))
		}
	}
	_ = l.apply(e) // the ledger makes no event that it would refuse
	l.note(e)
}

func (l *ledger) now() time.Duration {
	if !l.opened {
		return l.earlier
	}
	return l.earlier + l.backEnd.now()
}

// halt stops every attempt and records none of them, so that a later run does them again.
func (l *ledger) halt(why error) {
	if l.halted == nil {
		l.halted = why
		for _, a := range l.attempts {
			a.abandon()
		}
	}
}

func (l *ledger) timeIsUp() bool { return l.MaxDuration > 0 && l.now() >= time.Duration(l.MaxDuration) }

func (l *ledger) exhausted() bool {
	return l.halted != nil || l.MaxTrials > 0 && l.spent >= l.MaxTrials || l.timeIsUp()
}

func (l *ledger) room() int {
	room := max(l.slots-len(l.attempts)-len(l.queue), 0)
	if l.exhausted() {
		return 0
	} else if l.MaxTrials > 0 {
		return min(room, l.MaxTrials-l.spent)
	}
	return room
}

func (l *ledger) idle() bool { return len(l.attempts)+len(l.queue) == 0 }

var (
	overBudget = Cause{Reason: ReasonBudget, Message: "was stopped, since the budget ran out"}
	cancelled  = Cause{Reason: ReasonCancelled, Message: "was cancelled"}
)

func (l *ledger) watchBudget() {
	if l.cancelBudget(); l.MaxDuration == 0 || !l.opened {
		return
	}
	l.cancelBudget = l.backEnd.after(time.Duration(l.MaxDuration)-l.now(), func() {
		l.update(func() {
			if l.timeIsUp() && l.halted == nil {
				for _, a := range l.attempts {
					l.stop(a.id, overBudget)
				}
				for len(l.queue) > 0 {
					l.stop(l.queue[0], overBudget)
				}
			}
		})
	})
}

// markTime keeps a kill from giving back much of the budget's time.
func (l *ledger) markTime() {
	if l.MaxDuration > 0 && l.Engine != "benchmark" && l.now()-l.clock > max(time.Second/2, time.Duration(l.MaxDuration)/1000) {
		l.record(event{})
	}
}

// stop ends a model, unless it has ended.
func (l *ledger) stop(id int, why Cause) {
	if place := slices.Index(l.queue, id); place == 0 {
		l.queue = l.queue[1:]
	} else if place > 0 {
		l.queue = slices.Delete(l.queue, place, place+1)
	}
	for _, a := range l.attempts {
		if a.id == id {
			a.abandon()
		}
	}
	if !l.models[id].State.Ended() {
		l.record(event{ID: &id, State: Stopped, Cause: &why})
	}
}

func (l *ledger) submit(params Params) int {
	id := len(l.models)
	switch err := l.backEnd.check(params); {
	case err != nil:
		l.record(event{ID: &id, Params: params, State: Invalid, Cause: &Cause{Reason: ReasonInvalid, Message: "is invalid: " + err.Error()}})
	case l.exhausted():
		l.record(event{ID: &id, Params: params, State: Stopped, Cause: new(overBudget)})
	case l.opened && l.room() > 0:
		l.begin(id, params, tally{})
	default:
		l.record(event{ID: &id, Params: params, State: Queued})
		l.queue = append(l.queue, id)
	}
	return id
}

// await returns once done, which is called with the lock, says so.
func (l *ledger) await(ctx context.Context, done func() bool) error {
	for {
		l.mu.Lock()
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		met, halted, changed, busy := done(), l.halted, l.changed, !l.idle() && len(l.notices) == 0
		l.mu.Unlock()
		switch {
		case met:
			return nil
		case halted != nil:
			return halted
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case busy && l.backEnd.advance():
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// nudge moves a simulated clock until a slot is freed, for the sake of a caller who polls.
func (l *ledger) nudge() {
	busy := func() int { return look(l, func() int { return len(l.attempts) + len(l.queue) }) }
	for before := busy(); before > 0 && busy() == before; {
		if !l.backEnd.advance() {
			return
		}
	}
}

func look[T any](l *ledger, read func() T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return read()
}
