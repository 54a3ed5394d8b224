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

// joinLimit is how long drivers wait for nodes whose agents are running but have not joined yet.
const joinLimit = 30 * time.Second

// A Head is safe for concurrent use.
type Head struct {
	settings protocol.Settings
	// finish ends the pool's job.
	finish func()

	mu           sync.Mutex
	nodes        []*Node       // those that run actors
	all          map[int]*Node // also those that are DriverOnly
	joined       int           // the id of the last node to join
	missing      int           // how many of the first nodes have not joined yet
	earlyDrivers []request     // drivers that wait for the missing nodes

	clients  map[uint64]*client
	entities map[uint64]*entity
	counts   map[uint64]map[uint64]int // reference counts, by referrer and then by entity

	actors  map[uint64]*actor // those that have not ended
	named   map[string]*actor
	created int
	// waiting are the actors and reservations that have not been placed yet, oldest first.
	waiting     []*entity
	driversSeen int
	// ending is set when the pool's last driver has gone.
	ending bool
	// finalLeave is the Leave that has ended the pool. Its sender disconnects once it has shown all output.
	finalLeave *request
	// measurement is set while the nodes measure their actors' memory.
	measurement *measurement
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
	total, free capacity
	actors      int
	lost        bool
}

// ID returns the number by which messages name the node.
func (n *Node) ID() int { return n.id }

// A conn is a client's connection.
type conn struct {
	client *client
	// ownsClient is set if the connection created the client, which then ends with it.
	ownsClient bool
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
		clients: map[uint64]*client{}, entities: map[uint64]*entity{}, counts: map[uint64]map[uint64]int{},
		actors: map[uint64]*actor{}, named: map[string]*actor{},
	}
	h.after(joinLimit, h.admitEarlyDrivers)
	// The pool's driver may have died while the pool was in the queue.
	h.endIfNoDriver(settings.Lease + 2*joinLimit)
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
	n := &Node{Host: host, id: h.joined, send: send, conns: map[uint64]conn{}}
	n.total, n.free = fullCapacity(total), fullCapacity(total)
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
	h.missing--
	if h.missing == 0 {
		h.admitEarlyDrivers()
	}
	h.place()
	return n
}

func (h *Head) admitEarlyDrivers() {
	earlyDrivers := h.earlyDrivers
	h.missing, h.earlyDrivers = 0, nil
	for _, r := range earlyDrivers {
		if !r.node.lost {
			h.newDriver(r)
		}
	}
}

// Lose records that a node is gone, and why. Its actors die, and may restart on other nodes.
func (h *Head) Lose(n *Node, why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n.lost = true
	h.recordLoss(n, why)
	delete(h.all, n.id)
	h.nodes = slices.DeleteFunc(h.nodes, func(other *Node) bool { return other == n })
	for id := range n.conns {
		h.disconnect(n, id)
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

// Handle acts on a message from a node or one of its clients.
func (h *Head) Handle(n *Node, m protocol.Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := request{Message: m, node: n, client: n.conns[m.Conn].client}
	switch {
	case n.lost:
	case m.Conn == 0:
		h.handleNode(r)
	case m.Op == protocol.Gone:
		h.disconnect(n, m.Conn)
	case m.Op == protocol.Inspect:
		h.inspect(r)
	case m.Op == protocol.NewDriver:
		h.newDriver(r)
	case m.Op == protocol.Hello:
		h.hello(r)
	case r.client == nil || h.clients[r.client.id] == nil:
		h.discard(r)
		r.fail(protocol.Faultf(protocol.Unavailable, "this process has left the pool, or its driver has"))
	case handlers[m.Op] == nil:
		r.fail(protocol.Faultf(protocol.Invalid, "the pool does not know the request %q", m.Op))
	default:
		handlers[m.Op](h, r)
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
		h.checkIdle(c.actor)
	case r.Op == protocol.Flush:
		c.flushing = false
		h.finishLeave(c.driver)
	case r.Op == protocol.Died:
		h.died(c, r.Message)
		h.place()
	case r.Op == protocol.Output, r.Op == protocol.Notice:
		c.driver.tell(r.Message)
	}
}

// handlers serve the requests of a client that has been admitted.
var handlers = map[protocol.Op]func(*Head, request){
	protocol.Await:          (*Head).await,
	protocol.Busy:           (*Head).busy,
	protocol.CauseOfDeath:   (*Head).causeOfDeath,
	protocol.Create:         (*Head).create,
	protocol.Find:           (*Head).find,
	protocol.Fit:            (*Head).fit,
	protocol.Grant:          (*Head).grant,
	protocol.Kill:           (*Head).kill,
	protocol.Leave:          (*Head).leave,
	protocol.Listen:         (*Head).listen,
	protocol.Locate:         (*Head).locate,
	protocol.Promise:        (*Head).promise,
	protocol.Put:            (*Head).put,
	protocol.Release:        (*Head).release,
	protocol.Reserve:        (*Head).reserve,
	protocol.Resumed:        (*Head).resume,
	protocol.SetEnvironment: (*Head).setEnvironment,
	protocol.Stalled:        (*Head).stall,
	protocol.WaitIdle:       (*Head).waitIdle,
}
