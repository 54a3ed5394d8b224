package head

import (
	"cmp"
	"slices"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// An entity is an object, an actor or a reservation. It lasts while any client,
// or any other entity, holds it.
//
// A client that sends a handle first grants the receiver a hold. The receiver's
// release can overtake that grant, so a count may be negative for a moment. The
// sender's own release cannot overtake it, so not all counts are zero until the end.
type entity struct {
	id      uint64
	holders map[uint64]bool
	// value is what Get answers with, and nil while it is only promised. An actor's is for its constructor.
	value      *protocol.Message
	promisedBy *client
	// copies are the nodes that may have the value.
	copies map[*Node]bool
	// furnishing marks a driver's code, which is no object of the user's.
	furnishing bool
	// waiters wait for the value, the actor's life, or the reservation's place.
	waiters     []request
	actor       *actor
	reservation *reservation
}

// newEntity makes the entity that r names, held by its sender.
func (h *Head) newEntity(r request) *entity {
	if r.ID == 0 || h.entities[r.ID] != nil {
		r.fail(protocol.Faultf(protocol.Invalid, "the id %d is not free", r.ID))
		return nil
	}
	e := &entity{id: r.ID, holders: map[uint64]bool{}, copies: map[*Node]bool{}}
	h.entities[e.id] = e
	h.count(r.client.id, 1, e.id)
	return e
}

func (e *entity) answerWaiters(answer protocol.Message) {
	for _, r := range e.waiters {
		r.answer(answer)
	}
	e.waiters = nil
}

// count changes how many holds a holder has on each entity.
func (h *Head) count(holder uint64, change int, ids ...uint64) {
	for _, id := range ids {
		e := h.entities[id]
		if e == nil {
			continue
		}
		if h.holdings[holder] == nil {
			h.holdings[holder] = map[uint64]int{}
		}
		if h.holdings[holder][id] += change; h.holdings[holder][id] != 0 {
			e.holders[holder] = true
			continue
		}
		delete(h.holdings[holder], id)
		if delete(e.holders, holder); len(e.holders) == 0 {
			h.free(e)
		}
	}
}

func (h *Head) dropHoldings(holder uint64) {
	for id, count := range h.holdings[holder] {
		h.count(holder, -count, id)
	}
	delete(h.holdings, holder)
}

func (h *Head) grant(r request) {
	if to := cmp.Or(r.Client, r.client.id); h.clients[to] != nil {
		h.count(to, 1, r.References...)
	}
	r.answer(protocol.Message{})
}

func (h *Head) release(r request) {
	h.count(r.client.id, -1, r.References...)
	if len(h.waiting) > 0 && slices.ContainsFunc(r.References, func(id uint64) bool { return h.actors[id] != nil }) {
		h.collectCycles()
	}
	r.answer(protocol.Message{})
}

func (h *Head) free(e *entity) {
	if h.entities[e.id] == nil || e.actor != nil && (h.named[e.actor.Name] == e.actor || h.errand(e.actor) != "") {
		return // a name or an errand holds its actor
	}
	delete(h.entities, e.id)
	for holder := range e.holders {
		delete(h.holdings[holder], e.id)
	}
	switch {
	case e.actor != nil:
		h.end(e.actor, protocol.Death(protocol.Killed, "ended when its last handle was dropped"), true)
	case e.reservation != nil:
		h.cancel(e)
	default:
		h.fulfil(e, protocol.Message{})
		h.forgetValue(e)
	}
}

func (h *Head) forgetValue(e *entity) {
	for n := range e.copies {
		n.send(protocol.Message{Op: protocol.Free, ID: e.id})
	}
	e.value, e.copies = nil, map[*Node]bool{}
	h.dropHoldings(e.id)
}

// collectCycles frees what only holds each other, as an actor does that has its own handle.
func (h *Head) collectCycles() {
	reached := map[uint64]bool{}
	var reach func(holder uint64)
	reach = func(holder uint64) {
		if reached[holder] {
			return
		}
		reached[holder] = true
		for id := range h.holdings[holder] {
			reach(id)
		}
		if a := h.actors[holder]; a != nil && a.life != nil {
			reach(a.life.id)
		}
	}
	for _, c := range h.clients {
		if c.actor == nil {
			reach(c.id)
		}
	}
	for _, a := range h.named {
		reach(a.id)
	}
	for _, a := range h.actors {
		if !reached[a.id] && h.errand(a) != "" {
			a.overlooked = true
			reach(a.id)
		}
	}
	for _, e := range h.entities {
		if !reached[e.id] {
			h.free(e)
		}
	}
}

var errFreed = protocol.Faultf(protocol.Lost, "the object has been freed, or belongs to another pool")

func (h *Head) promise(r request) {
	if e := h.newEntity(r); e != nil {
		r.client.promised[e.id], e.promisedBy = true, r.client
		if a := r.client.actor; a != nil {
			h.count(e.id, 1, a.id) // it must last to keep its promise
		}
		r.answer(protocol.Message{})
	}
}

func (h *Head) put(r request) {
	e := h.entities[r.ID]
	if !r.client.promised[r.ID] {
		e = h.newEntity(r)
	}
	if e != nil {
		h.store(e, r)
		r.answer(protocol.Message{})
	}
}

// store takes r's payload, or the news that it has stayed on r's node, as e's value.
func (h *Head) store(e *entity, r request) {
	h.count(e.id, 1, r.References...)
	value := protocol.Message{Payload: r.Payload, References: r.References, Fault: r.Fault}
	if r.Bytes > 0 {
		value.Bytes, value.Node, e.copies[r.node] = r.Bytes, r.node.id, true
	}
	h.fulfil(e, value)
}

// discard frees a payload that its node has kept for a request that fails.
func (h *Head) discard(r request) {
	if r.Bytes > 0 {
		r.node.send(protocol.Message{Op: protocol.Free, ID: r.ID})
	}
}

func (h *Head) fulfil(e *entity, value protocol.Message) {
	if by := e.promisedBy; by != nil && by.promised[e.id] {
		if delete(by.promised, e.id); by.actor != nil {
			defer h.count(e.id, -1, by.actor.id)
		}
	}
	waiters := e.waiters
	value.ID = e.id
	e.value, e.waiters = &value, nil
	for _, r := range waiters {
		h.get(r)
	}
}

func (h *Head) get(r request) {
	switch e := h.entities[r.ID]; {
	case e == nil || e.value == nil && e.promisedBy == nil:
		r.fail(errFreed)
	case e.value == nil:
		e.waiters = append(e.waiters, r)
	case r.Op == protocol.Await:
		r.answer(protocol.Message{})
	default:
		e.copies[r.node] = true
		r.answer(*e.value)
	}
}
