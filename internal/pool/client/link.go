package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/corral-ml/corral/internal/host/fdlimit"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

const (
	// queueLength and queueBytes bound the calls that wait to be sent to one actor.
	queueLength = 1024
	queueBytes  = 256 << 20
)

// A Call is a request to an actor.
type Call struct {
	Method string
	// Bytes is about how large its arguments are.
	Bytes int
	// Encode is called, once, when all of After are closed. It returns the arguments and the holds in them.
	After  []<-chan struct{}
	Encode func() (frame.Payload, []uint64, error)
	// Retries is how often to send it again after a death, or -1.
	Retries int
	// Done is called once, with the result and the holds in it pinned, or with an error.
	Done func(frame.Payload, error)

	id      protocol.Awaited
	payload frame.Payload
	holds   []uint64
	// weight is how much of its queue's room it has taken.
	weight int64
}

// ID returns what names a call that has been queued.
func (call *Call) ID() protocol.Awaited { return call.id }

// A link carries one client's calls to one actor, in order, through its restarts.
type link struct {
	client *Client
	actor  uint64
	calls  chan *Call
	// room counts the bytes of the large calls that have not ended.
	room *semaphore.Weighted

	// These belong to run. Once ending is set, every call fails with it.
	conn   *frame.Conn
	life   uint64
	broken chan struct{}
	ending error

	mu       sync.Mutex
	inFlight map[uint64]*Call
}

// Call queues a call to an actor that is pinned. It waits only while the queue is full.
func (c *Client) Call(ctx context.Context, actor uint64, call *Call) {
	c.mu.Lock()
	c.calls++
	call.id, c.pending[c.calls] = protocol.Awaited{Actor: actor, Number: c.calls}, call
	h := c.holds[actor]
	if h.pins++; h.link == nil {
		h.link = &link{
			client: c, actor: actor, calls: make(chan *Call, queueLength), inFlight: map[uint64]*Call{},
			room: semaphore.NewWeighted(queueBytes),
		}
		go h.link.run()
	}
	l := h.link
	c.mu.Unlock()
	if l.takeRoom(ctx, call) == nil {
		select {
		case l.calls <- call:
			return
		case <-ctx.Done():
		}
	}
	l.finish(call, frame.Payload{}, context.Cause(ctx))
}

func (l *link) takeRoom(ctx context.Context, call *Call) error {
	if call.Bytes < queueBytes/queueLength {
		return ctx.Err() // a queue full of such calls is still within queueBytes
	}
	weight := int64(min(call.Bytes, queueBytes))
	if err := l.room.Acquire(ctx, weight); err != nil {
		return err
	}
	call.weight = weight
	return nil
}

func (l *link) finish(call *Call, result frame.Payload, err error) {
	call.payload.Close()
	if call.weight > 0 {
		l.room.Release(call.weight)
	}
	call.Done(result, err)
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unpin(l.actor)
	if delete(c.pending, call.id.Number); len(c.pending) == 0 && len(c.drained) == 0 {
		c.drained <- struct{}{}
	}
}

func (l *link) run() {
	for {
		if len(l.calls) == 0 {
			l.flush()
		}
		select {
		case <-l.broken:
			l.recover()
		case call, open := <-l.calls:
			if !open {
				l.hangUp()
				return
			}
			l.prepare(call)
		}
	}
}

func (l *link) flush() {
	if l.conn != nil {
		_ = l.conn.Flush() // receive sees a failure too
	}
}

func (l *link) hangUp() {
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn, l.broken = nil, nil
}

func (l *link) prepare(call *Call) {
	for after := call.After; len(after) > 0; {
		l.flush()
		select {
		case <-after[0]:
			after = after[1:]
		case <-l.broken:
			l.recover()
		}
	}
	var err error
	if call.payload, call.holds, err = call.Encode(); err != nil {
		l.finish(call, frame.Payload{}, err)
	} else {
		l.send(call)
	}
}

func (l *link) send(call *Call) {
	select {
	case <-l.broken:
		l.recover()
	default:
	}
	if l.connect(); l.ending != nil {
		l.finish(call, frame.Payload{}, l.ending)
		return
	}
	f := frame.Frame{Kind: frame.Call, ID: call.id.Number, Name: call.Method, Payload: call.payload.Share()}
	defer f.Close()
	if len(call.holds) > 0 {
		l.client.Tell(protocol.Message{Op: protocol.Grant, Client: l.life, References: call.holds})
		f.Meta, _ = protocol.Encoding.Marshal(protocol.CallMeta{References: call.holds}) // numbers always encode
	}
	l.mu.Lock()
	l.inFlight[f.ID] = call
	l.mu.Unlock()
	_ = l.conn.Buffer(f) // receive sees a failure too
}

// connect waits until the link has a connection, or an ending.
func (l *link) connect() {
	for c := l.client; l.conn == nil && l.ending == nil; {
		place, err := c.Ask(context.Background(), protocol.Message{Op: protocol.Locate, ID: l.actor})
		if l.ending = err; err != nil {
			return
		}
		if place.Node != c.node {
			place.Socket = c.socket
		}
		conn, err := frame.Dial(place.Socket)
		if errors.Is(err, syscall.EMFILE) {
			l.ending = protocol.Faultf(protocol.Unavailable, "cannot connect to the actor: %v", fdlimit.Explain(err))
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // it has just died, and the head will soon know
			continue
		}
		_ = conn.Buffer(protocol.Message{Op: protocol.Dial, Node: place.Node, ID: place.Client, Client: c.ID}.Frame()) // it is only buffered
		l.conn, l.life, l.broken = conn, place.Client, make(chan struct{})
		go l.receive(conn, l.broken)
	}
}

func (l *link) receive(conn *frame.Conn, broken chan<- struct{}) {
	defer close(broken)
	defer conn.Close()
	defer context.AfterFunc(l.client.ended, conn.Close)()
	for {
		f, err := conn.Receive()
		if err != nil {
			return
		}
		var meta protocol.CallMeta
		if len(f.Meta) > 0 && protocol.Decoding.Unmarshal(f.Meta, &meta) != nil {
			f.Close()
			return
		}
		l.mu.Lock()
		call := l.inFlight[f.ID]
		delete(l.inFlight, f.ID)
		l.mu.Unlock()
		l.client.Adopt(meta.References...)
		if meta.Fault != nil {
			err = meta.Fault
		}
		if call != nil {
			l.finish(call, f.Payload, err)
		}
		l.client.Unpin(meta.References...)
		f.Close()
	}
}

// recover fails the calls that were on a broken connection, any of which may have run, or sends them again.
func (l *link) recover() {
	l.hangUp()
	lost := l.inFlight // its reader has ended
	if l.inFlight = map[uint64]*Call{}; len(lost) == 0 {
		return
	}
	_, cause := l.client.Ask(context.Background(), protocol.Message{Op: protocol.CauseOfDeath, ID: l.actor, Client: l.life})
	for _, id := range slices.Sorted(maps.Keys(lost)) {
		if call := lost[id]; call.Retries == 0 {
			l.finish(call, frame.Payload{}, cause)
		} else {
			call.Retries--
			l.send(call)
		}
	}
}
