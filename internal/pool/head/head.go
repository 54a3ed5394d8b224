// Package head decides for a whole pool: where actors run, when they restart, and
// when actors and objects are freed. It runs in the pool's first agent, and does no I/O.
package head

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

// gatherLimit is how long drivers wait for nodes whose agents are running, and have yet to join.
const gatherLimit = 30 * time.Second

// A Head is safe for concurrent use.
type Head struct {
	settings protocol.Settings
	// finish ends the pool's job.
	finish func()

	mu      sync.Mutex
	nodes   []*Node // those that run actors
	joined  int     // counts gateways too
	all     map[int]*Node
	missing int
	early   []request // drivers that wait for the missing nodes

	clients  map[uint64]*client
	entities map[uint64]*entity
	holdings map[uint64]map[uint64]int // holder, then entity

	actors  map[uint64]*actor // those that have not ended
	named   map[string]*actor
	created int
	// waiting are the actors and reservations that have no place yet, oldest first.
	waiting []*entity
	// comings counts the drivers that have come, and ending is set when the pool's last one has gone.
	comings int
	ending  bool
	// farewell is the Leave that has ended the pool. Its sender hangs up once it has shown all output.
	farewell *request
	// census is the one that is under way, if any.
	census *census
	// dead and lost are kept for the status.
	dead []protocol.DeadActor
	lost []protocol.LostNode
}

// A Node is the head's end of a node's connection.
type Node struct {
	protocol.Host
	id          int
	send        func(protocol.Message)
	conns       map[uint64]conn
	total, free stock
	actors      int
	lost        bool
}

// ID returns the number by which messages name the node.
func (n *Node) ID() int { return n.id }

// A conn is a client's connection. One that made its client takes it along.
type conn struct {
	client *client
	made   bool
}

// A request is a message, and who sent it.
type request struct {
	protocol.Message
	node   *Node
	client *client
}

func (r request) answer(answer protocol.Message) {
	if r.Request != 0 {
		r.node.send(r.Reply(answer))
	}
}

func (r request) fail(fault *protocol.Fault) { r.answer(protocol.Message{Fault: fault}) }

// New returns the head of a pool that starts with the given number of nodes.
func New(settings protocol.Settings, nodes int, finish func()) *Head {
	h := &Head{
		settings: settings, finish: finish, missing: nodes, all: map[int]*Node{},
		clients: map[uint64]*client{}, entities: map[uint64]*entity{}, holdings: map[uint64]map[uint64]int{},
		actors: map[uint64]*actor{}, named: map[string]*actor{},
	}
	h.after(gatherLimit, h.open)
	// Its driver may have died while the pool was in the queue.
	h.endIfDeserted(settings.Lease + 2*gatherLimit)
	return h
}

// after runs act later, with the lock held.
func (h *Head) after(delay time.Duration, act func()) {
	time.AfterFunc(delay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		act()
	})
}

// Join admits a node. Messages for it go to send, which must not block. The first
// node to join is the head's own, and is number 1.
func (h *Head) Join(host protocol.Host, send func(protocol.Message)) *Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.joined++
	total, _ := toParts(host.Resources) // checked at submit
	n := &Node{Host: host, id: h.joined, send: send, conns: map[uint64]conn{}, total: fullStock(total), free: fullStock(total)}
	h.all[n.id] = n
	send(protocol.Message{Node: n.id, Socket: h.all[1].Socket})
	if host.DriverOnly {
		return n
	}
	for _, other := range h.nodes {
		send(protocol.Message{Op: protocol.Peer, Node: other.id, Socket: other.Address})
		other.send(protocol.Message{Op: protocol.Peer, Node: n.id, Socket: n.Address})
	}
	h.nodes = append(h.nodes, n)
	slices.SortStableFunc(h.nodes, func(a, b *Node) int { return cmp.Compare(a.Replica, b.Replica) })
	if h.missing--; h.missing == 0 {
		h.open()
	}
	h.place()
	return n
}

func (h *Head) open() {
	early := h.early
	h.missing, h.early = 0, nil
	for _, r := range early {
		if !r.node.lost {
			h.drive(r)
		}
	}
}

// Lose takes the news that a node is gone, and why.
func (h *Head) Lose(n *Node, why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n.lost = true
	h.recordLoss(n, why)
	delete(h.all, n.id)
	h.nodes = slices.DeleteFunc(h.nodes, func(other *Node) bool { return other == n })
	for id := range n.conns {
		h.hangUp(n, id)
	}
	for _, c := range slices.Collect(maps.Values(h.clients)) {
		if c.actor != nil && c.actor.node == n {
			h.died(c, protocol.Message{Fault: protocol.Death(spec.ReasonNodeLost, "was lost with its node: %s", why)})
		}
		if c.driver == c && c.unprepared[n] {
			h.prepared(c, n, nil)
		}
	}
	h.place()
}

// Handle takes a message from a node or one of its clients.
func (h *Head) Handle(n *Node, m protocol.Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := request{Message: m, node: n, client: n.conns[m.Conn].client}
	switch {
	case n.lost:
	case m.Conn == 0:
		h.handleNode(r)
	case m.Op == protocol.Gone:
		h.hangUp(n, m.Conn)
	case m.Op == protocol.Inspect:
		h.inspect(r)
	case m.Op == protocol.NewDriver:
		h.drive(r)
	case m.Op == protocol.Hello:
		h.hello(r)
	case r.client == nil || h.clients[r.client.id] == nil:
		h.discard(r)
		r.fail(protocol.Faultf(protocol.Unavailable, "this process has left the pool, or its driver has"))
	default:
		h.handleClient(r)
	}
}

func (h *Head) handleNode(r request) {
	c := h.clients[r.Client]
	switch {
	case r.Op == protocol.Get:
		h.get(r)
	case r.Op == protocol.Leave:
		h.nodes = slices.DeleteFunc(h.nodes, func(n *Node) bool { return n == r.node })
		h.ending = h.ending || r.node.id == 1
	case r.Op == protocol.Measure:
		h.measured(r)
	case c == nil:
	case r.Op == protocol.Prepared:
		h.prepared(c, r.node, r.Fault)
	case c.actor == nil:
	case r.Op == protocol.Started:
		c.actor.started(r.Interface)
		h.rest(c.actor)
	case r.Op == protocol.Flush:
		c.flushing = false
		h.seeOff(c.driver)
	case r.Op == protocol.Died:
		h.died(c, r.Message)
		h.place()
	case r.Op == protocol.Output, r.Op == protocol.Notice:
		c.driver.tell(r.Message)
	}
}

var handlers = map[protocol.Op]func(*Head, request){
	protocol.Listen: (*Head).listen, protocol.SetEnvironment: (*Head).furnish, protocol.Leave: (*Head).leave,
	protocol.Put: (*Head).put, protocol.Promise: (*Head).promise,
	protocol.Grant: (*Head).grant, protocol.Release: (*Head).release,
	protocol.Create: (*Head).create, protocol.Locate: (*Head).locate, protocol.CauseOfDeath: (*Head).mourn,
	protocol.Find: (*Head).find, protocol.Kill: (*Head).kill,
	protocol.Reserve: (*Head).reserve, protocol.Await: (*Head).await, protocol.Fit: (*Head).fit,
	protocol.Stalled: (*Head).stall, protocol.Resumed: (*Head).resume, protocol.Busy: (*Head).busy, protocol.WaitIdle: (*Head).settle,
}

func (h *Head) handleClient(r request) {
	handle := handlers[r.Op]
	if handle == nil {
		r.fail(protocol.Faultf(protocol.Invalid, "the pool does not know the request %q", r.Op))
		return
	}
	handle(h, r)
}
