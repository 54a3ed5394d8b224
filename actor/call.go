package actor

import (
	"context"
	"errors"
	"fmt"
	"log"
	"reflect"
	"runtime"
	"strings"
	"sync"

	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

// A Future is the result of a call that may not have ended. Given as an argument of
// another call, it is replaced by its value. A failure that nobody gets is logged,
// when its future is collected or its pool is closed.
type Future[R any] struct {
	done chan struct{}
	// result is behind a pointer because an encoder that finds a future copies it, perhaps just as the call ends.
	*result[R]
}

type result[R any] struct {
	pool   *Pool
	call   protocol.Awaited
	value  R
	err    error
	unread *unreadFailure
}

// Done is closed when the call has ended.
func (f *Future[R]) Done() <-chan struct{} { return f.done }

// Get waits for the result, any number of times. Ending ctx ends only the wait.
func (f *Future[R]) Get(ctx context.Context) (R, error) {
	select {
	case <-f.done:
	default:
		if err := f.pool.await(ctx, f.done, f.call); err != nil {
			return *new(R), err
		}
	}
	if f.unread != nil {
		f.unread.take()
	}
	return f.value, f.err
}

func (f *Future[R]) outcome() (any, error) { return f.Get(context.Background()) }

// MarshalCBOR fails: a future can be an argument, but not a part of one.
func (*Future[R]) MarshalCBOR() ([]byte, error) {
	return nil, errors.New("a future can only be a whole argument; Put its value to pass a reference")
}

// An unreadFailure is logged once, unless somebody gets it first.
type unreadFailure struct {
	pool *Pool
	err  error
}

func (u *unreadFailure) take() bool {
	_, first := u.pool.unread.LoadAndDelete(u)
	return first
}

func (u *unreadFailure) log() {
	if u.take() {
		log.Printf("corral: nobody read this failure: %v", u.err)
	}
}

// finish ends the call. The pool is nil for a handle that has never had one.
func (f *Future[R]) finish(pool *Pool, err error) {
	died, _ := errors.AsType[*DiedError](err)
	killed := died != nil && died.Reason == ReasonKilled
	f.err = err
	if err != nil && !killed && pool != nil && !pool.closed.Load() {
		f.unread = &unreadFailure{pool, err}
		pool.unread.Store(f.unread, nil)
		runtime.AddCleanup(f, (*unreadFailure).log, f.unread)
	}
	close(f.done)
}

// Go calls a method whose result is an R, and returns without waiting for it, unless
// too many calls are queued. One process's calls to an actor start in order. For a
// method with no result, R is any.
func Go[R any](ctx context.Context, actor *Handle, method string, args ...any) *Future[R] {
	f := &Future[R]{done: make(chan struct{}), result: new(result[R])}
	err := actor.borrow()
	if err != nil {
		f.finish(actor.pool, err)
		return f
	}
	p := actor.pool
	defer p.client.Unpin(actor.id)
	encoded, err := p.encodeArguments(method, args)
	if err == nil && len(method) > frame.MaxName {
		encoded.release()
		err = fmt.Errorf("a method's name has at most %d bytes", frame.MaxName)
	}
	if err != nil {
		f.finish(actor.pool, err)
		return f
	}
	call := &client.Call{
		Method: method, Bytes: encoded.bytes, After: encoded.after, Encode: encoded.finish,
		Retries: actor.iface.Retries,
		Done: func(result frame.Payload, err error) {
			encoded.release()
			if err == nil {
				err = p.decodePayload(result, &f.value, "the result of "+method)
			}
			f.finish(actor.pool, publicError(err))
		},
	}
	p.client.Call(ctx, actor.id, call)
	f.pool, f.call = p, call.ID()
	return f
}

func (p *Pool) decodePayload(payload frame.Payload, target any, what string) error {
	if payload.Codec != frame.Plain {
		return fmt.Errorf("%s: it is pickled, which only Python reads; put it with plain=True", what)
	}
	data, err := payload.Bytes()
	if err == nil {
		err = p.decode(data, target)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// Call calls a method and waits for its result: it is Go, and then Get.
func Call[R any](ctx context.Context, actor *Handle, method string, args ...any) (R, error) {
	return Go[R](ctx, actor, method, args...).Get(ctx)
}

// A Method is the name of a method that takes an A and gives an R, for calls that the compiler checks.
type Method[A, R any] string

// MethodOf returns the Method for a method expression, such as (*Sim).Step.
func MethodOf[T, A, R any](method func(T, context.Context, A) (R, error)) Method[A, R] {
	name := runtime.FuncForPC(reflect.ValueOf(method).Pointer()).Name()
	return Method[A, R](name[strings.LastIndexByte(name, '.')+1:])
}

// Go is the function Go, for this method.
func (m Method[A, R]) Go(ctx context.Context, actor *Handle, arg A) *Future[R] {
	return Go[R](ctx, actor, string(m), arg)
}

// Call is the function Call, for this method.
func (m Method[A, R]) Call(ctx context.Context, actor *Handle, arg A) (R, error) {
	return Call[R](ctx, actor, string(m), arg)
}

// All returns the futures' results in order. It fails as soon as any of them does.
func All[R any](ctx context.Context, futures ...*Future[R]) ([]R, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	results := make([]R, len(futures))
	var waiting sync.WaitGroup
	var pool *Pool
	var calls []protocol.Awaited
	for i, future := range futures {
		get := func() {
			var err error
			results[i], err = future.Get(ctx)
			if err != nil {
				fail(err)
			}
		}
		select {
		case <-future.done:
			get()
		default:
			pool, calls = future.pool, append(calls, future.call)
			waiting.Go(get)
		}
	}
	if pool != nil && pool.tracker != nil {
		all := make(chan struct{})
		go func() {
			waiting.Wait()
			close(all)
		}()
		if err := pool.await(ctx, all, calls...); err != nil {
			fail(err)
		}
	}
	waiting.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return results, nil
}
