package head

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/units"
)

// censusLimit is how long an inspection waits for nodes to measure their actors.
const censusLimit = time.Second

// A census is a measuring of all actors.
type census struct {
	awaited map[*Node]bool
	askers  []request
}

func (h *Head) inspect(r request) {
	if !r.Flag || len(h.actors) == 0 {
		r.answer(protocol.Message{Status: h.status()})
		return
	}
	if h.census == nil {
		s := &census{awaited: map[*Node]bool{}}
		for _, n := range h.nodes {
			s.awaited[n] = true
			n.send(protocol.Message{Op: protocol.Measure})
		}
		h.census = s
		h.after(censusLimit, func() { h.conclude(s) })
	}
	h.census.askers = append(h.census.askers, r)
}

func (h *Head) measured(r request) {
	for id, bytes := range r.Memory {
		if life := h.clients[id]; life != nil {
			life.memory = bytes
		}
	}
	if s := h.census; s != nil {
		if delete(s.awaited, r.node); len(s.awaited) == 0 {
			h.conclude(s)
		}
	}
}

func (h *Head) conclude(s *census) {
	if h.census != s {
		return
	}
	h.census = nil
	for _, r := range s.askers {
		r.answer(protocol.Message{Status: h.status()})
	}
}

func (h *Head) status() *protocol.Status {
	s := &protocol.Status{Dead: slices.Clone(h.dead), Lost: h.stillLost()}
	for _, n := range h.nodes {
		s.Nodes = append(s.Nodes, protocol.NodeStatus{Replica: n.Replica, Hostname: n.Hostname, Total: n.total.amounts(), Free: n.free.amounts()})
	}
	owned := map[*client]int{}
	for _, a := range slices.SortedFunc(maps.Values(h.actors), func(a, b *actor) int { return cmp.Compare(a.number, b.number) }) {
		s.Actors = append(s.Actors, h.describe(a))
		owned[a.driver]++
	}
	for _, c := range slices.SortedFunc(slices.Values(h.drivers()), func(a, b *client) int { return cmp.Compare(a.number, b.number) }) {
		s.Drivers, s.Connected = s.Drivers+1, append(s.Connected, protocol.DriverStatus{Number: c.number, Hostname: c.hostname, Actors: owned[c]})
	}
	for _, e := range h.waiting {
		if e.reservation != nil {
			s.Waiting = append(s.Waiting, h.whyWaiting(e))
		}
	}
	for _, e := range h.entities {
		if e.value != nil && e.actor == nil && !e.furnishing {
			s.Objects, s.ObjectBytes = s.Objects+1, s.ObjectBytes+e.value.Bytes+e.value.Size()
		}
	}
	return s
}

// summary is what a status says of an actor in any state.
func (a *actor) summary() protocol.ActorStatus {
	return protocol.ActorStatus{
		Number: a.number, Class: a.Interface.Class, Name: a.Name, Resources: a.need.amounts(), Restarts: a.restarts,
		Driver: a.driver.number, MaxMemory: int64(a.MaxMemoryMB) * units.MB,
	}
}

func (h *Head) describe(a *actor) protocol.ActorStatus {
	s := a.summary()
	if a.lastDeath != nil {
		s.Message = a.lastDeath.Message
	}
	switch {
	case a.life == nil:
		s.State, s.Message = "waiting", h.whyWaiting(a.entity)
		return s
	case a.ending != nil:
		s.State = "stopping"
	case a.alive:
		s.State = "alive"
	default:
		s.State = "starting"
	}
	s.Replica, s.Memory = &a.node.Replica, a.life.memory
	return s
}
