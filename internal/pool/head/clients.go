package head

import (
	"maps"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A client is a process that can hold things: a driver, a life of an actor, or a fork of either.
type client struct {
	id uint64
	// driver gets its actors' output, and is the client itself for a driver.
	driver      *client
	environment uint64
	actor       *actor
	promised    map[uint64]bool

	// These are a life's. Its memory is in bytes, as last measured.
	memory   int64
	stalls   map[protocol.RunningCall]*stall
	begun    map[uint64]uint64
	errand   string
	flushing bool

	// The rest is a driver's.
	number     int
	hostname   string
	owner      bool
	listener   *request
	furnishing request
	unprepared map[*Node]bool
	settlers   []request
	// leaving waits for the driver's actors to be gone.
	leaving *request
}

func (h *Head) newClient(driver *client, environment uint64) *client {
	c := &client{id: protocol.NewID(), driver: driver, environment: environment, promised: map[uint64]bool{}, stalls: map[protocol.RunningCall]*stall{}}
	h.clients[c.id] = c
	return c
}

// tell sends a driver's listener a message, if it has one.
func (c *client) tell(m protocol.Message) {
	if c.listener != nil {
		m.Conn = c.listener.Conn
		c.listener.node.send(m)
	}
}

func (h *Head) drivers() []*client {
	return slices.DeleteFunc(slices.Collect(maps.Values(h.clients)), func(c *client) bool { return c.driver != c })
}

func (h *Head) drive(r request) {
	switch {
	case h.ending:
		r.fail(protocol.Faultf(protocol.Unavailable, "the pool is ending, since its driver has left"))
		return
	case h.missing > 0:
		h.early = append(h.early, r)
		return
	}
	c := h.newClient(nil, 0)
	h.comings++
	c.driver, c.owner, c.number, c.hostname = c, r.Flag, h.comings, r.node.Hostname
	h.admit(r, conn{c, true})
}

func (h *Head) hello(r request) {
	switch c := h.clients[r.Client]; {
	case c == nil:
		r.fail(protocol.Faultf(protocol.Unavailable, "the process that connected to the pool has left it; call corral.connect in this one"))
	case r.Flag:
		h.admit(r, conn{h.newClient(c.driver, c.environment), true})
	default:
		h.admit(r, conn{client: c})
	}
}

func (h *Head) admit(r request, c conn) {
	h.hangUp(r.node, r.Conn) // in case it has greeted before
	r.node.conns[r.Conn] = c
	r.answer(protocol.Message{Client: c.client.id, Node: r.node.id})
}

func (h *Head) hangUp(n *Node, id uint64) {
	h.early = slices.DeleteFunc(h.early, func(r request) bool { return r.node == n && r.Conn == id })
	c := n.conns[id]
	delete(n.conns, id)
	h.finishIfUnheard()
	switch {
	case !c.made || h.clients[c.client.id] == nil:
	case c.client.driver != c.client:
		h.dismiss(c.client)
	default:
		h.dismissDriver(c.client)
		h.endIfDeserted(0) // a connection from afar has had its lease
	}
}

// dismiss forgets a client, and all that it held.
func (h *Head) dismiss(c *client) {
	delete(h.clients, c.id)
	for id := range c.promised {
		if e := h.entities[id]; e != nil {
			h.fulfil(e, protocol.Message{Fault: protocol.Faultf(protocol.Lost, "the process that was waiting for this result has ended")})
		}
	}
	h.dropHoldings(c.id)
}

func (h *Head) dismissDriver(driver *client) {
	for _, c := range h.clients {
		if c.driver == driver && c.actor == nil {
			h.dismiss(c)
		}
	}
	h.collectCycles()
}

func (h *Head) listen(r request) {
	r.client.driver.listener = &r
	r.answer(protocol.Message{})
}

func (h *Head) furnish(r request) {
	c, e := r.client, h.entities[r.ID]
	if e == nil || c.driver != c {
		r.fail(protocol.Faultf(protocol.Invalid, "only a driver has an environment, which it must put first"))
		return
	}
	e.furnishing = true
	for id := range h.holdings[e.id] {
		h.entities[id].furnishing = true
	}
	c.environment, c.furnishing, c.unprepared = r.ID, r, map[*Node]bool{}
	for _, n := range h.nodes {
		c.unprepared[n] = true
		n.send(protocol.Message{Op: protocol.Prepare, ID: r.ID, Client: c.id})
	}
}

func (h *Head) prepared(c *client, n *Node, fault *protocol.Fault) {
	if !c.unprepared[n] {
		return
	}
	if delete(c.unprepared, n); fault != nil || len(c.unprepared) == 0 {
		c.unprepared = nil
		c.furnishing.fail(fault)
	}
}

func (h *Head) leave(r request) {
	c := r.client
	if c.driver != c {
		r.fail(protocol.Faultf(protocol.Invalid, "only a driver can leave"))
		return
	}
	h.dismissDriver(c)
	vanished := r.Flag
	h.ending = h.ending || !h.settings.Lasting && (c.owner && (!vanished || h.settings.Lease == 0) || !vanished && len(h.drivers()) == 0)
	if h.ending {
		for _, a := range h.actors {
			h.end(a, protocol.Death(protocol.Killed, "ended with its pool"), true)
		}
	} else {
		h.endIfDeserted(h.settings.Lease)
	}
	for _, a := range h.actors {
		if a.driver == c && a.life != nil && a.ending == nil {
			a.life.flushing = true
			a.node.send(protocol.Message{Op: protocol.Flush, Client: a.life.id})
		}
	}
	c.leaving = &r
	h.seeOff(c)
}

// seeOff answers a leaving driver once all its actors' output has been sent.
func (h *Head) seeOff(driver *client) {
	if driver.leaving == nil {
		return
	}
	for _, a := range h.actors {
		if a.driver == driver && (a.ending != nil || a.life != nil && a.life.flushing) {
			return
		}
	}
	driver.leaving.answer(protocol.Message{Flag: h.ending})
	if h.ending {
		h.farewell = driver.leaving
	}
	driver.leaving, driver.listener = nil, nil
	h.finishIfUnheard()
}

func (h *Head) finishIfUnheard() {
	if r := h.farewell; r != nil && r.node.conns[r.Conn].client == nil {
		h.farewell = nil
		h.finish()
	}
}

// endIfDeserted ends a pool that is not lasting, unless it has a driver or gets one within the lease.
func (h *Head) endIfDeserted(lease time.Duration) {
	comings := h.comings
	h.after(lease, func() {
		if !h.settings.Lasting && h.comings == comings && len(h.drivers()) == 0 {
			h.ending = true
			h.finish()
		}
	})
}
