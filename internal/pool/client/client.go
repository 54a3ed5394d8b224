// Package client is a Go process's connection to its pool. It sends requests to the head, counts the process's
// references, and carries its calls to actors.
package client

import (
	"cmp"
	"context"
	"sync"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/internal/transport/queue"
)

// A Client is safe for concurrent use.
type Client struct {
	// ID identifies this client to the head. References are granted to it.
	ID      uint64
	node    int
	socket  string
	conn    *frame.Conn
	outbox  *queue.Queue[protocol.Message]
	explain func() string
	ended   context.Context
	busy    busyState

	mu         sync.Mutex
	requests   map[uint64]chan protocol.Message
	references map[uint64]*reference
	// calls is the number of the last call, and pending has the calls that have not ended.
	calls   uint64
	pending map[uint64]*Call
	// drained is signalled when the last pending call ends.
	drained chan struct{}
}

// Hooks are optional.
type Hooks struct {
	// OnMessage gets the messages that answer no request.
	OnMessage func(protocol.Message)
	// Explain says why the pool has gone.
	Explain func() string
}

// Connect connects to a node, sends hello as its first request, and returns the reply.
func Connect(ctx context.Context, socket string, hello protocol.Message, h Hooks) (*Client, protocol.Message, error) {
	conn, err := frame.Dial(socket)
	if err != nil {
		return nil, protocol.Message{}, err
	}
	ended, end := context.WithCancel(context.Background())
	c := &Client{
		socket: socket, conn: conn, outbox: queue.New[protocol.Message](), explain: h.Explain, ended: ended,
		requests: map[uint64]chan protocol.Message{}, references: map[uint64]*reference{},
		pending: map[uint64]*Call{}, drained: make(chan struct{}, 1),
	}
	go c.outbox.Each(func(m protocol.Message) {
		_ = conn.Send(m.Frame()) // receive sees a failure too
		m.Close()
	})
	go func() {
		c.receive(h.OnMessage)
		c.Close()
		end()
	}()
	reply, err := c.Ask(ctx, hello)
	if err != nil {
		c.Close()
		return nil, reply, err
	}
	c.ID, c.node = reply.Client, reply.Node
	return c, reply, nil
}

func (c *Client) receive(onMessage func(protocol.Message)) {
	for {
		m, err := protocol.Receive(c.conn)
		if err != nil {
			return
		}
		c.mu.Lock()
		reply := c.requests[m.Request]
		if reply != nil {
			reply <- m
			delete(c.requests, m.Request)
		}
		c.mu.Unlock()
		if m.Request == 0 && onMessage != nil {
			onMessage(m)
		} else if reply == nil {
			m.Close()
		}
	}
}

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.ended.Done() }

// Close ends the connection, and fails all that waits on it.
func (c *Client) Close() {
	c.outbox.Close()
	c.conn.Close()
}

// Tell sends a message without waiting, and takes ownership of its payload.
func (c *Client) Tell(m protocol.Message) {
	if !c.outbox.Put(m) {
		m.Close()
	}
}

// Request is like Tell, and returns a channel for the reply. Nothing comes on it if the connection ends first.
func (c *Client) Request(m protocol.Message) chan protocol.Message {
	reply := make(chan protocol.Message, 1)
	m.Request = cmp.Or(m.Request, protocol.NewID())
	c.mu.Lock()
	c.requests[m.Request] = reply
	c.mu.Unlock()
	c.Tell(m)
	return reply
}

// Ask sends a request, and waits. A reply with a fault is also returned as the error.
func (c *Client) Ask(ctx context.Context, m protocol.Message) (answer protocol.Message, err error) {
	m.Request = protocol.NewID()
	reply := c.Request(m)
	select {
	case answer = <-reply:
		reply <- answer // it is taken below, as is a reply that races with the other cases
	case <-ctx.Done():
	case <-c.Done():
	}
	c.mu.Lock()
	delete(c.requests, m.Request)
	c.mu.Unlock()
	switch {
	case len(reply) > 0:
		answer = <-reply
	case ctx.Err() != nil:
		return answer, context.Cause(ctx)
	default:
		answer.Fault = c.endFault()
	}
	if answer.Fault != nil {
		return answer, answer.Fault
	}
	return answer, nil
}

func (c *Client) endFault() *protocol.Fault {
	if c.explain == nil {
		return protocol.Faultf(protocol.Unavailable, "the pool has ended")
	}
	return protocol.Faultf(protocol.Unavailable, "%s", c.explain())
}

// Create sends a request that makes an actor, an object or a reservation. It returns the new id, pinned once.
func (c *Client) Create(ctx context.Context, m protocol.Message) (uint64, error) {
	m.ID = protocol.NewID()
	_, err := c.Ask(ctx, m)
	c.Adopt(m.ID)
	if err != nil {
		c.Unpin(m.ID) // it may have been made all the same
		return 0, err
	}
	return m.ID, nil
}
