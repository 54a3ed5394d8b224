package search

import "slices"

// An audience is a ledger's listeners, and what they have yet to hear. The ledger's lock guards it.
type audience struct {
	listeners []*Listener
	notices   []notice
	// untold holds the models whose endings are among the notices.
	untold map[int]bool
	// telling is set while some goroutine works through them.
	telling bool
}

type notice struct {
	event
	model Model
}

func (l *ledger) Listen(listener Listener) (remove func()) {
	l.update(func() { l.listeners = append(slices.Clip(l.listeners), &listener) })
	return func() {
		l.update(func() {
			l.listeners = slices.DeleteFunc(slices.Clone(l.listeners), func(other *Listener) bool { return other == &listener })
		})
	}
}

func (l *ledger) note(e event) {
	if len(l.listeners) == 0 || e.ID == nil || e.State == Queued || e.Placed {
		return
	} else if l.untold == nil {
		l.untold = map[int]bool{}
	}
	if l.notices = append(l.notices, notice{e, l.model(*e.ID)}); e.Value == nil && e.State.Ended() {
		l.untold[*e.ID] = true
	}
}

func (l *ledger) told(id int) bool { return l.models[id].State.Ended() && !l.untold[id] }

// tell passes the notices on, unless another call is at it. It lets go of the lock meanwhile.
func (l *ledger) tell() {
	if l.telling {
		return
	}
	l.telling = true
	defer func() { l.telling = false }()
	for len(l.notices) > 0 {
		n := l.notices[0]
		l.notices = l.notices[1:]
		l.wake()
		l.unlocked(n, l.listeners)
		if n.Value == nil && n.State.Ended() {
			delete(l.untold, n.model.ID)
		}
	}
}

func (l *ledger) unlocked(n notice, listeners []*Listener) {
	l.mu.Unlock()
	defer l.mu.Lock()
	call := func(hear func(Model)) {
		if hear != nil {
			hear(n.model)
		}
	}
	for _, listener := range listeners {
		switch {
		case n.Value != nil:
			if listener.Intermediate != nil {
				listener.Intermediate(n.model, n.model.Curve[len(n.model.Curve)-1])
			}
		case n.State == Running:
			call(listener.Started)
		case n.State == Trained:
			call(listener.Final)
			fallthrough
		default:
			call(listener.Ended)
		}
	}
}
