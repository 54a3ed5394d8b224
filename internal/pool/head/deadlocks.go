package head

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A stall is a call, or a constructor, that has been waiting for other calls with no time limit.
//
// Reports may be old, yet no deadlock is imagined: a call counts as unanswered only if its own
// actor, while stalled itself, has said so.
type stall struct {
	protocol.Stall
	life   *client
	report request
}

func (h *Head) stall(r request) {
	life := r.client
	if life.actor == nil || r.Stall == nil {
		r.fail(protocol.Faultf(protocol.Invalid, "only an actor's call can stall"))
		return
	}
	h.resume(r) // a signal's handler may wait within a wait
	s := &stall{*r.Stall, life, r}
	life.stalls[s.RunningCall], life.begun = s, s.Begun
	if stuck := h.stuckAround(s); stuck[s] {
		r.fail(protocol.Faultf(protocol.Deadlock, "%s", h.nameCycle(s, stuck)))
		delete(life.stalls, s.RunningCall) // its error frees the others
	}
}

func (*Head) resume(r request) {
	if r.Stall != nil {
		r.client.stalls[r.Stall.RunningCall].dismiss()
	}
}

// dismiss forgets a stall, if there is one. If its call still waits, it reports again.
func (s *stall) dismiss() {
	if s != nil {
		delete(s.life.stalls, s.RunningCall)
		s.report.answer(protocol.Message{})
	}
}

// dismissStallsOn is for an actor that has died: its next life cannot say which of their calls are over.
func (h *Head) dismissStallsOn(a *actor) {
	for _, c := range h.clients {
		for _, s := range c.stalls {
			if slices.ContainsFunc(s.On, func(call protocol.Awaited) bool { return call.Actor == a.id }) {
				s.dismiss()
			}
		}
	}
}

func (h *Head) calleeOf(call protocol.Awaited) *client {
	if a := h.actors[call.Actor]; a != nil {
		return a.life
	}
	return nil
}

// stuckAround returns the stalls that can never end, of those on which first depends.
func (h *Head) stuckAround(first *stall) map[*stall]bool {
	stuck, seen := map[*stall]bool{first: true}, map[*client]bool{nil: true}
	for next := []*stall{first}; len(next) > 0; next = next[1:] {
		for _, call := range next[0].On {
			if callee := h.calleeOf(call); !seen[callee] {
				seen[callee] = true
				for _, s := range callee.stalls {
					stuck[s], next = true, append(next, s)
				}
			}
		}
	}
	for count := 0; count != len(stuck); {
		count = len(stuck)
		filled := filledBy(stuck)
		maps.DeleteFunc(stuck, func(s *stall, _ bool) bool { return len(h.blockers(s, stuck, filled)) <= s.Spare })
	}
	return stuck
}

// filledBy returns the lives that can begin no call while those stalls last, each with one of them.
func filledBy(stuck map[*stall]bool) map[*client]*stall {
	counts, filled := map[*client]int{}, map[*client]*stall{}
	for s := range stuck {
		counts[s.life]++
	}
	for s := range stuck {
		if counts[s.life] >= s.Slots {
			filled[s.life] = s
		}
	}
	return filled
}

// blockers returns, for each call of those that s waits for that cannot end, the stall that keeps it from it.
func (h *Head) blockers(s *stall, stuck map[*stall]bool, filled map[*client]*stall) (blockers []*stall) {
	for _, call := range s.On {
		callee, turn := h.calleeOf(call), protocol.RunningCall{}
		if call.Number != 0 {
			turn = protocol.RunningCall{Caller: s.life.id, Number: call.Number}
		}
		switch {
		case callee == nil:
		case stuck[callee.stalls[turn]]:
			blockers = append(blockers, callee.stalls[turn])
		case filled[callee] != nil && call.Number > callee.begun[s.life.id]:
			blockers = append(blockers, filled[callee])
		}
	}
	return blockers
}

func (h *Head) nameCycle(s *stall, stuck map[*stall]bool) string {
	filled, steps := filledBy(stuck), []string{}
	for seen := map[*stall]bool{}; !seen[s]; {
		seen[s] = true
		next := h.blockers(s, stuck, filled)[0]
		callee := next.life.actor.String()
		if next.life == s.life {
			callee = "a call to itself"
		}
		steps = append(steps, fmt.Sprintf("%s, in %s, waits for %s", s.life.actor, cmp.Or(s.Method, "its constructor"), callee))
		s = next
	}
	return "deadlock: " + strings.Join(steps, "; ") + ". Make one of these calls without waiting for it, or let its actor run more calls at once"
}
