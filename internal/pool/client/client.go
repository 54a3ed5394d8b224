// Package client is a Go process's connection to its pool: its requests to the
// head, its holds, and its calls.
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
	// ID is the client's, to which holds are granted.
	ID      uint64
	node    int
	socket  string
	conn    *frame.Conn
	outbox  *queue.Queue[protocol.Message]
	explain func() string
	ended   context.Context
	errands errands

	mu       sync.Mutex
	requests map[uint64]chan protocol.Message
	holds    map[uint64]*hold
	// calls counts those that have been made, and pending has those that have not ended.
	calls   uint64
	pending map[uint64]*Call
	// drained is sent to, if there is room, when none is left.
	drained chan struct{}
}

// Hooks are optional.
type Hooks struct {
	// OnMessage gets the messages that answer no request.
	OnMessage func(protocol.Message)
	// Explain says why the pool has gone.
	Explain func() string
}

// Connect connects to a node, and opens with greeting.
func Connect(ctx context.Context, socket string, greeting protocol.Message, hooks Hooks) (*Client, protocol.Message, error) {
	conn, err := frame.Dial(socket)
	if err != nil {
		return nil, protocol.Message{}, err
	}
	ended, end := context.WithCancel(context.Background())
	c := &Client{
		socket: socket, conn: conn, outbox: queue.New[protocol.Message](), explain: hooks.Explain, ended: ended,
		requests: map[uint64]chan protocol.Message{}, holds: map[uint64]*hold{},
		pending: map[uint64]*Call{}, drained: make(chan struct{}, 1),
	}
	go c.outbox.Each(func(m protocol.Message) {
		_ = conn.Send(m.Frame()) // receive sees a failure too
		m.Close()
	})
	go func() {
		c.receive(hooks.OnMessage)
		c.Close()
		end()
	}()
	welcome, err := c.Ask(ctx, greeting)
	if c.ID, c.node = welcome.Client, welcome.Node; err != nil {
		c.Close()
		return nil, welcome, err
	}
	return c, welcome, nil
}

func (c *Client) receive(hear func(protocol.Message)) {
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
		if m.Request == 0 && hear != nil {
			hear(m)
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

// Tell sends a message, and takes its payload over.
func (c *Client) Tell(m protocol.Message) {
	if !c.outbox.Put(m) {
		m.Close()
	}
}

// Request is Tell for a request, and returns where its reply will come, unless the connection ends.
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
		reply <- answer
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
		answer.Fault = c.gone()
	}
	if answer.Fault != nil {
		return answer, answer.Fault
	}
	return answer, nil
}

func (c *Client) gone() *protocol.Fault {
	if c.explain == nil {
		return protocol.Faultf(protocol.Unavailable, "the pool has ended")
	}
	return protocol.Faultf(protocol.Unavailable, "%s", c.explain())
}

// Create sends a request that makes an entity, and returns its id, pinned once.
func (c *Client) Create(ctx context.Context, m protocol.Message) (uint64, error) {
	m.ID = protocol.NewID()
	_, err := c.Ask(ctx, m)
	if c.Adopt(m.ID); err != nil {
		c.Unpin(m.ID) // it may have been made all the same
		return 0, err
	}
	return m.ID, nil
}
