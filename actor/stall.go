package actor

import (
	"context"
	"maps"
	"reflect"
	"runtime"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// stallAfter is how long a method waits for calls before the head is asked whether they can end.
const stallAfter = 500 * time.Millisecond

// turns knows which calls an actor has begun.
type turns struct {
	slots int

	mu     sync.Mutex
	begun  map[uint64]uint64
	latest turn
}

type turn struct {
	protocol.RunningCall
	method string
}

type turnKey struct{}

// begin returns the context for a call that has its slot.
func (t *turns) begin(ctx context.Context, call turn) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest, t.begun[call.Caller] = call, max(t.begun[call.Caller], call.Number)
	if t.slots == 1 {
		return ctx
	}
	return context.WithValue(ctx, turnKey{}, call)
}

// await waits until done is closed, which takes the calls, or until ctx ends. In a method, with no deadline, it also fails if they never can.
func (p *Pool) await(ctx context.Context, done <-chan struct{}, calls func() []protocol.Awaited) error {
	for {
		var stalled <-chan time.Time
		if p != nil && p.turns != nil {
			if _, limited := ctx.Deadline(); !limited {
				stalled = time.After(stallAfter)
			}
		}
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-stalled:
		}
		if !inMethod() {
			p = nil // another goroutine holds no call up
		} else if err := p.stall(ctx, done, calls()); err != nil {
			return err
		}
	}
}

// stall reports a wait, and returns when that is over or must be reported again.
func (p *Pool) stall(ctx context.Context, done <-chan struct{}, calls []protocol.Awaited) error {
	t := p.turns
	t.mu.Lock()
	call, known := ctx.Value(turnKey{}).(turn)
	slots := t.slots
	if slots == 1 || t.latest == (turn{}) {
		call, known, slots = t.latest, true, 1
	}
	var verdict <-chan protocol.Message
	if known {
		verdict = p.client.Request(protocol.Message{Op: protocol.Stalled, Stall: &protocol.Stall{
			RunningCall: call.RunningCall, Method: call.method, On: calls, Slots: slots, Begun: maps.Clone(t.begun),
		}})
		defer p.client.Tell(protocol.Message{Op: protocol.Resumed, Stall: &protocol.Stall{RunningCall: call.RunningCall}})
	}
	t.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	case answer := <-verdict:
		if answer.Fault != nil {
			return public(answer.Fault)
		}
	}
	return nil
}

// inMethod reports whether this is the goroutine that runs a method or the constructor.
func inMethod() bool {
	invoke := runtime.FuncForPC(reflect.ValueOf((*Pool).invoke).Pointer()).Name()
	stack := make([]uintptr, 1024)
	frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack)])
	for {
		frame, more := frames.Next()
		if frame.Function == invoke || !more {
			return frame.Function == invoke
		}
	}
}
