package search

import "slices"

// An audience is a ledger's listeners, and what they have yet to hear. The ledger's lock guards it.
type audience struct {
	listeners []*Listener
	// notices holds the one that is being told too. A goroutine works through them while there are any.
	notices []notice
	// noted counts all that there have been, and untold holds the models whose endings are among those left.
	noted  int
	untold map[int]bool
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
	if len(l.listeners) == 0 || e.ID == nil || e.Placed {
		return
	} else if l.untold == nil {
		l.untold = map[int]bool{}
	}
	if l.noted, l.notices = l.noted+1, append(l.notices, notice{e, l.model(*e.ID)}); e.isEnding() {
		l.untold[*e.ID] = true
	}
	if len(l.notices) == 1 {
		go l.tell()
	}
}

func (e event) isEnding() bool { return e.State != "" && e.State.Ended() }

func (l *ledger) told(id int) bool { return l.models[id].State.Ended() && !l.untold[id] }

func (l *ledger) tell() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.notices) > 0 {
		n, listeners := l.notices[0], l.listeners
		l.mu.Unlock()
		for _, listener := range listeners {
			n.tell(listener)
		}
		l.mu.Lock()
		if l.notices = l.notices[1:]; n.isEnding() {
			delete(l.untold, n.model.ID)
		}
		l.wake()
	}
}

func (n notice) tell(listener *Listener) {
	call := func(due bool, hear func(Model)) {
		if due && hear != nil {
			hear(n.model)
		}
	}
	call(n.Params != "", listener.Submitted)
	call(n.State == Running, listener.Started)
	if n.Value != nil && listener.Intermediate != nil {
		listener.Intermediate(n.model, n.model.Curve[len(n.model.Curve)-1])
	}
	call(n.State == Trained, listener.Final)
	call(n.isEnding(), listener.Ended)
}
