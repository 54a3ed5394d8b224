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
	// After has a channel for each future among the arguments. The call waits until all are closed.
	After []<-chan struct{}
	// Encode is then called once. It returns the arguments, and the references within them.
	Encode func() (frame.Payload, []uint64, error)
	// Retries is how often to send it again after a death, or -1 for no limit.
	Retries int
	// Done is called once, with an error or the result. The references in the result are pinned meanwhile.
	Done func(frame.Payload, error)

	id         protocol.Awaited
	payload    frame.Payload
	references []uint64
	// weight is how much of its queue's room it has taken.
	weight int64
}

// ID identifies a call that has been queued.
func (call *Call) ID() protocol.Awaited { return call.id }

// A callQueue carries one client's calls to one actor, in order, through its restarts.
type callQueue struct {
	client *Client
	actor  uint64
	calls  chan *Call
	// room counts the bytes of the large calls that have not ended.
	room *semaphore.Weighted

	// Only run's goroutine uses these. Once finalErr is set, every call fails with it.
	conn     *frame.Conn
	instance uint64
	broken   chan struct{}
	finalErr error

	mu       sync.Mutex
	inFlight map[uint64]*Call
}

// Call queues a call to an actor that is pinned. It waits only while the queue is full.
func (c *Client) Call(ctx context.Context, actor uint64, call *Call) {
	c.mu.Lock()
	c.calls++
	call.id, c.pending[c.calls] = protocol.Awaited{Actor: actor, Number: c.calls}, call
	ref := c.references[actor]
	ref.pins++
	if ref.queue == nil {
		ref.queue = &callQueue{
			client: c, actor: actor, calls: make(chan *Call, queueLength), inFlight: map[uint64]*Call{},
			room: semaphore.NewWeighted(queueBytes),
		}
		go ref.queue.run()
	}
	q := ref.queue
	c.mu.Unlock()
	if q.takeRoom(ctx, call) == nil {
		select {
		case q.calls <- call:
			return
		case <-ctx.Done():
		}
	}
	q.finish(call, frame.Payload{}, context.Cause(ctx))
}

func (q *callQueue) takeRoom(ctx context.Context, call *Call) error {
	if call.Bytes < queueBytes/queueLength {
		return ctx.Err() // a queue full of such calls is still within queueBytes
	}
	weight := int64(min(call.Bytes, queueBytes))
	if err := q.room.Acquire(ctx, weight); err != nil {
		return err
	}
	call.weight = weight
	return nil
}

func (q *callQueue) finish(call *Call, result frame.Payload, err error) {
	call.payload.Close()
	if call.weight > 0 {
		q.room.Release(call.weight)
	}
	call.Done(result, err)
	c := q.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unpin(q.actor)
	delete(c.pending, call.id.Number)
	if len(c.pending) == 0 && len(c.drained) == 0 {
		c.drained <- struct{}{}
	}
}

func (q *callQueue) run() {
	for {
		if len(q.calls) == 0 {
			q.flush()
		}
		select {
		case <-q.broken:
			q.handleBreak()
		case call, open := <-q.calls:
			if !open {
				q.disconnect()
				return
			}
			q.prepare(call)
		}
	}
}

func (q *callQueue) flush() {
	if q.conn != nil {
		_ = q.conn.Flush() // receive sees a failure too
	}
}

func (q *callQueue) disconnect() {
	if q.conn != nil {
		q.conn.Close()
	}
	q.conn, q.broken = nil, nil
}

func (q *callQueue) prepare(call *Call) {
	for after := call.After; len(after) > 0; {
		q.flush()
		select {
		case <-after[0]:
			after = after[1:]
		case <-q.broken:
			q.handleBreak()
		}
	}
	var err error
	call.payload, call.references, err = call.Encode()
	if err != nil {
		q.finish(call, frame.Payload{}, err)
	} else {
		q.send(call)
	}
}

func (q *callQueue) send(call *Call) {
	select {
	case <-q.broken:
		q.handleBreak()
	default:
	}
	q.connect()
	if q.finalErr != nil {
		q.finish(call, frame.Payload{}, q.finalErr)
		return
	}
	f := frame.Frame{Kind: frame.Call, ID: call.id.Number, Name: call.Method, Payload: call.payload.Share()}
	defer f.Close()
	if len(call.references) > 0 {
		q.client.Tell(protocol.Message{Op: protocol.Grant, Client: q.instance, References: call.references})
		f.Meta, _ = protocol.Encoding.Marshal(protocol.CallMeta{References: call.references}) // numbers always encode
	}
	q.mu.Lock()
	q.inFlight[f.ID] = call
	q.mu.Unlock()
	_ = q.conn.Buffer(f) // receive sees a failure too
}

// connect waits until the queue has a connection or a finalErr.
func (q *callQueue) connect() {
	c := q.client
	for q.conn == nil && q.finalErr == nil {
		location, err := c.Ask(context.Background(), protocol.Message{Op: protocol.Locate, ID: q.actor})
		if err != nil {
			q.finalErr = err
			return
		}
		if location.Node != c.node {
			location.Socket = c.socket // this client's own node relays the calls
		}
		conn, err := frame.Dial(location.Socket)
		if errors.Is(err, syscall.EMFILE) {
			q.finalErr = protocol.Faultf(protocol.Unavailable, "cannot connect to the actor: %v", fdlimit.Explain(err))
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // the actor has just died, and the head will soon know
			continue
		}
		dial := protocol.Message{Op: protocol.Dial, Node: location.Node, ID: location.Client, Client: c.ID}
		_ = conn.Buffer(dial.Frame()) // it is only buffered
		q.conn, q.instance, q.broken = conn, location.Client, make(chan struct{})
		go q.receive(conn, q.broken)
	}
}

func (q *callQueue) receive(conn *frame.Conn, broken chan<- struct{}) {
	defer close(broken)
	defer conn.Close()
	defer context.AfterFunc(q.client.ended, conn.Close)()
	for {
		f, meta, err := protocol.ReceiveCall(conn)
		if err != nil {
			return
		}
		q.mu.Lock()
		call := q.inFlight[f.ID]
		delete(q.inFlight, f.ID)
		q.mu.Unlock()
		q.client.Adopt(meta.References...)
		if meta.Fault != nil {
			err = meta.Fault
		}
		if call != nil {
			q.finish(call, f.Payload, err)
		}
		q.client.Unpin(meta.References...)
		f.Close()
	}
}

// handleBreak retries or fails the calls that were in flight on a broken connection. Any of them may have run.
func (q *callQueue) handleBreak() {
	q.disconnect()
	lost := q.inFlight // receive has ended, so this needs no lock
	q.inFlight = map[uint64]*Call{}
	if len(lost) == 0 {
		return
	}
	request := protocol.Message{Op: protocol.CauseOfDeath, ID: q.actor, Client: q.instance}
	_, cause := q.client.Ask(context.Background(), request)
	for _, id := range slices.Sorted(maps.Keys(lost)) {
		if call := lost[id]; call.Retries == 0 {
			q.finish(call, frame.Payload{}, cause)
		} else {
			call.Retries--
			q.send(call)
		}
	}
}
