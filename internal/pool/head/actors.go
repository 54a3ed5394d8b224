package head

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/transport/reconnect"
	"github.com/corral-ml/corral/spec"
)

const (
	// An actor that dies twice in a row before it has started waits firstBackoff, then twice as long.
	// After mostStillborn such deaths it is not restarted, whatever its limit.
	firstBackoff  = 100 * time.Millisecond
	mostStillborn = 5
	// mournLimit is how long a caller who has lost an actor waits for word of its death.
	mournLimit = reconnect.SilenceLimit
)

type actor struct {
	protocol.Actor
	*entity
	number      int
	driver      *client
	environment uint64
	need        parts
	bundle      *bundle

	// life is its process, from being placed on node until that has died.
	life  *client
	node  *Node
	taken stock
	alive bool
	// overlooked is set if its errand has kept it from a collection of cycles.
	overlooked bool

	restarts, stillborn int
	lastDeath           *protocol.Fault
	mourners            []*request
	// ending is set once it will not restart, and is the answer to whoever looks for it.
	ending  *protocol.Message
	killers []request
}

func (a *actor) String() string { return protocol.ActorLabel(a.number, a.Interface.Class, a.Name) }

func (h *Head) create(r request) {
	a, fault := h.consider(r)
	if fault != nil {
		h.discard(r)
		r.fail(fault)
		return
	}
	if a.entity = h.newEntity(r); a.entity == nil {
		return
	}
	h.created++
	a.actor, a.number, h.actors[a.id] = a, h.created, a
	if a.Name != "" {
		h.named[a.Name] = a
	}
	h.store(a.entity, r)
	h.count(a.id, 1, a.environment, a.Reservation)
	r.answer(protocol.Message{})
	h.enqueue(a.entity)
}

// consider returns the actor that r asks for, or why there can be none.
func (h *Head) consider(r request) (*actor, *protocol.Fault) {
	if r.Actor == nil {
		return nil, protocol.Faultf(protocol.Invalid, "the request names no actor")
	} else if h.ending {
		return nil, protocol.Faultf(protocol.Unavailable, "the pool is ending")
	}
	a := &actor{Actor: *r.Actor, driver: r.client.driver, environment: r.client.environment}
	if parent := r.client.actor; parent != nil && parent.Interface.Go && a.Interface.Go && a.Source == "" {
		a.Source = parent.Source
	}
	var err error
	if a.need, err = toParts(a.Resources); err != nil {
		return nil, protocol.Faultf(protocol.Invalid, "%s: %v", a.Interface.Class, err)
	}
	switch other := h.named[a.Name]; {
	case other != nil:
		return nil, protocol.Faultf(protocol.Invalid, "the name is taken by %s; look that one up, or kill it first", other)
	case a.MaxMemoryMB < 0 || a.MaxConcurrency < 0 || min(a.MaxRestarts, a.Interface.Retries) < -1:
		return nil, protocol.Faultf(protocol.Invalid, "%s: its limits cannot be negative, but for -1 restarts or retries, which is no limit", a.Interface.Class)
	case a.Interface.Retries != 0 && a.MaxRestarts == 0:
		return nil, protocol.Faultf(protocol.Invalid, "%s: a call is retried only after a restart, so allow restarts too", a.Interface.Class)
	case a.Reservation != 0:
		e := h.entities[a.Reservation]
		if e == nil || e.reservation == nil || e.reservation.ending != nil || a.Bundle < 0 || a.Bundle >= len(e.reservation.bundles) {
			return nil, protocol.Faultf(protocol.Invalid, "%s: its bundle has been released, or belongs to another pool", a.Interface.Class)
		}
		a.bundle = e.reservation.bundles[a.Bundle]
	}
	if why := h.neverFits(a); why != "" {
		return nil, protocol.Faultf(protocol.NoRoom, "%s %s", a.Interface.Class, why)
	}
	return a, nil
}

func (h *Head) start(a *actor, n *Node, taken stock) {
	a.life, a.node, a.taken = h.newClient(a.driver, a.environment), n, taken
	a.life.actor = a
	a.source().take(taken)
	n.actors++
	n.send(protocol.Message{
		Op: protocol.Start, ID: a.id, Client: a.life.id, Actor: new(a.Actor),
		Instance: &protocol.Instance{Number: a.number, Attempt: a.restarts, Environment: a.environment, GPUs: taken.places()},
	})
}

// source returns the stock that a placed actor draws on.
func (a *actor) source() stock {
	if a.bundle != nil {
		return a.bundle.free
	}
	return a.node.free
}

func (a *actor) address() protocol.Message {
	return protocol.Message{Client: a.life.id, Node: a.node.id, Socket: protocol.SocketOf(a.node.Socket, a.life.id), Interface: new(a.Interface)}
}

func (a *actor) started(face *protocol.Interface) {
	if face != nil {
		a.Interface.Methods = face.Methods
	}
	if a.alive, a.stillborn = true, 0; a.ending == nil {
		a.answerWaiters(a.address())
	}
}

// actorOf returns the actor that r names, or fails r.
func (h *Head) actorOf(r request) *actor {
	if e := h.entities[r.ID]; e != nil && e.actor != nil {
		return e.actor
	}
	r.fail(protocol.Death(protocol.Killed, "the actor has ended, or belongs to another pool"))
	return nil
}

func (h *Head) locate(r request) {
	switch a := h.actorOf(r); {
	case a == nil:
	case a.ending != nil:
		r.answer(*a.ending)
	case a.alive:
		r.answer(a.address())
	default:
		a.waiters = append(a.waiters, r)
	}
}

func (h *Head) mourn(r request) {
	switch a := h.actorOf(r); {
	case a == nil:
	case a.ending != nil:
		r.answer(*a.ending)
	case a.life == nil || a.life.id != r.Client:
		r.fail(a.lastDeath)
	default:
		a.mourners = append(a.mourners, &r)
		h.after(mournLimit, func() {
			if i := slices.Index(a.mourners, &r); i >= 0 {
				a.mourners = slices.Delete(a.mourners, i, i+1)
				r.fail(protocol.Death(spec.ReasonNodeLost, "the connection to %s broke, though it still runs on %s", a, a.node.Hostname))
			}
		})
	}
}

func (h *Head) find(r request) {
	a := h.named[r.Text]
	if a == nil {
		next := "it has no named actors"
		if len(h.named) > 0 {
			next = suggest.Hint(r.Text, slices.Collect(maps.Keys(h.named)))
		}
		r.fail(protocol.Faultf(protocol.Invalid, "the pool has no actor named %q; %s", r.Text, next))
		return
	}
	h.count(r.client.id, 1, a.id)
	r.answer(protocol.Message{ID: a.id, Interface: new(a.Interface)})
}

func (h *Head) kill(r request) {
	if e := h.entities[r.ID]; e != nil && e.reservation != nil {
		h.cancel(e)
	} else if a := h.actors[r.ID]; a != nil {
		a.killers = append(a.killers, r)
		h.end(a, protocol.Death(protocol.Killed, "was killed on request"), r.Flag)
		return
	}
	r.answer(protocol.Message{})
}

// end stops an actor for good. The cause completes a sentence about it.
func (h *Head) end(a *actor, cause *protocol.Fault, gently bool) {
	if h.actors[a.id] == nil {
		return
	}
	h.seal(a, protocol.Message{Fault: a.blame(cause)})
	if a.life != nil {
		a.node.send(protocol.Message{Op: protocol.Stop, Client: a.life.id, Flag: gently})
	} else {
		h.bury(a)
	}
}

// blame returns cause with its subject.
func (a *actor) blame(cause *protocol.Fault) *protocol.Fault {
	fault, subject := *cause, a.String()
	if a.life != nil {
		subject += " on " + a.node.Hostname
	}
	fault.Message = subject + " " + cause.Message
	return &fault
}

// seal fixes how an actor ends, unless that is settled.
func (h *Head) seal(a *actor, ending protocol.Message) {
	if a.ending != nil {
		return
	}
	a.ending = &ending
	if h.named[a.Name] == a {
		delete(h.named, a.Name)
	}
	h.waiting = slices.DeleteFunc(h.waiting, func(e *entity) bool { return e == a.entity })
	a.answerWaiters(ending)
}

// bury frees what an actor had, once it is sealed and has no process.
func (h *Head) bury(a *actor) {
	delete(h.actors, a.id)
	h.recordDeath(a)
	h.forgetValue(a.entity)
	if len(a.holders) == 0 {
		h.free(a.entity)
	}
	for _, r := range a.killers {
		r.answer(protocol.Message{})
	}
	if a.killers = nil; a.bundle != nil {
		h.vacate(a.bundle.reservation)
	}
	h.seeOff(a.driver)
}

// died takes a node's report that a life is over, and all its processes gone.
func (h *Head) died(life *client, report protocol.Message) {
	a := life.actor
	cause := a.blame(cmp.Or(report.Fault, protocol.Death(spec.ReasonError, "ended")))
	if !a.alive {
		a.stillborn++
	}
	// A constructor that raises, or a program that cannot start, would do so again.
	if cause.Reason == string(spec.ReasonStart) || a.restarts == a.MaxRestarts || a.stillborn == mostStillborn || h.ending {
		if a.ending == nil && len(a.waiters) == 0 && !h.ending {
			a.driver.tell(protocol.Message{Op: protocol.Notice, Text: cause.Message, ID: a.id, Fault: cause})
		}
		h.seal(a, protocol.Message{Fault: cause, Payload: report.Payload})
	}
	a.source().give(a.taken)
	a.node.actors--
	a.life, a.alive, a.lastDeath = nil, false, cause
	for _, r := range a.mourners {
		r.answer(*cmp.Or(a.ending, &protocol.Message{Fault: cause}))
	}
	a.mourners = nil
	h.dismiss(life)
	h.dismissStallsOn(a)
	if h.rest(a); a.ending == nil {
		h.restart(a)
	} else if h.actors[a.id] != nil {
		h.bury(a)
	}
	h.seeOff(a.driver)
}

func (h *Head) restart(a *actor) {
	a.restarts++
	a.driver.tell(protocol.Message{Op: protocol.Notice, Text: fmt.Sprintf("restart %d, since %s", a.restarts, a.lastDeath.Message)})
	if a.stillborn < 2 {
		h.enqueue(a.entity)
		return
	}
	h.after(firstBackoff<<(a.stillborn-2), func() {
		if a.ending == nil {
			h.enqueue(a.entity)
		}
	})
}
