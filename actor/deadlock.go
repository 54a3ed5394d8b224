package actor

import (
	"context"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// stallAfter is how long a method waits for calls before the head is asked whether they can end.
const stallAfter = 500 * time.Millisecond

// A tracker knows which calls an actor has begun, which the head needs in order to detect a deadlock.
type tracker struct {
	slots int

	mu     sync.Mutex
	begun  map[uint64]uint64
	latest runningCall
}

type runningCall struct {
	protocol.RunningCall
	method string
}

type runningCallKey struct{}

// begin records that a call is starting, and returns the context for its method.
func (t *tracker) begin(ctx context.Context, call runningCall) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest, t.begun[call.Caller] = call, max(t.begun[call.Caller], call.Number)
	if t.slots == 1 {
		return ctx
	}
	return context.WithValue(ctx, runningCallKey{}, call)
}

// await waits until done is closed, which depends on the given calls, or until ctx ends. In an actor's method, a wait
// with no deadline fails if it is a deadlock.
func (p *Pool) await(ctx context.Context, done <-chan struct{}, calls ...protocol.Awaited) error {
	_, limited := ctx.Deadline()
	report := p != nil && p.tracker != nil && !limited
	for {
		var stalled <-chan time.Time
		if report {
			stalled = time.After(stallAfter)
		}
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-stalled:
		}
		if !inMethod() {
			report = false // a wait on another goroutine blocks no call
			continue
		}
		// The copy keeps calls off the heap in the usual, short wait.
		if err := p.stall(ctx, done, slices.Clone(calls)); err != nil {
			return err
		}
	}
}

// stall reports a wait, and returns when the wait is over or must be reported again.
func (p *Pool) stall(ctx context.Context, done <-chan struct{}, calls []protocol.Awaited) error {
	t := p.tracker
	t.mu.Lock()
	call, known := ctx.Value(runningCallKey{}).(runningCall)
	slots := t.slots
	if slots == 1 || t.latest == (runningCall{}) {
		call, known, slots = t.latest, true, 1
	}
	var verdict <-chan protocol.Message
	if known {
		verdict = p.client.Request(protocol.Message{Op: protocol.Stalled, Stall: &protocol.Stall{
			RunningCall: call.RunningCall, Method: call.method, On: calls, Slots: slots, Begun: maps.Clone(t.begun),
		}})
		ended := &protocol.Stall{RunningCall: call.RunningCall}
		defer p.client.Tell(protocol.Message{Op: protocol.Resumed, Stall: ended})
	}
	t.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	case answer := <-verdict:
		if answer.Fault != nil {
			return publicError(answer.Fault)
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
