package actor

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A reference keeps an actor, an object or a reservation alive.
type reference struct {
	id   uint64
	pool *Pool
	pin  *pin
}

// A pin is one use of the client's reference. It is undone once: on request, or when it is garbage collected.
type pin struct {
	mu       sync.RWMutex
	released bool
	cleanup  runtime.Cleanup
}

var errReleased = errors.New("the handle or reference has been released")

// newReference takes over a pin that the client has made.
func (p *Pool) newReference(id uint64) reference {
	r := reference{id, p, new(pin)}
	r.pin.cleanup = runtime.AddCleanup(r.pin, func(id uint64) { p.client.Unpin(id) }, id)
	return r
}

func (r *reference) base() *reference { return r }

// borrow adds a pin, which the caller must undo.
func (r *reference) borrow() error {
	if r.pin == nil {
		return errReleased
	}
	r.pin.mu.RLock()
	defer r.pin.mu.RUnlock()
	if r.pin.released {
		return errReleased
	}
	r.pool.client.Pin(r.id)
	return nil
}

func (r *reference) release() {
	if r.pin == nil {
		return
	}
	r.pin.mu.Lock()
	defer r.pin.mu.Unlock()
	if !r.pin.released {
		r.pin.released = true
		r.pin.cleanup.Stop()
		r.pool.client.Unpin(r.id)
	}
}

func (r *reference) ask(ctx context.Context, op protocol.Op) error {
	if err := r.borrow(); err != nil {
		return err
	}
	defer r.pool.client.Unpin(r.id)
	answer, err := r.pool.client.Ask(ctx, protocol.Message{Op: op, ID: r.id})
	answer.Close()
	return publicError(err)
}

// A referrer is a Handle, a Ref or a Reservation.
type referrer interface{ base() *reference }

// maxDepth ends the walk of a value that contains itself. No value this deep could be decoded.
const maxDepth = 300

// eachReference visits the handles and refs within a value, and reports whether the value is finite.
// A handle or ref that has been decoded into an interface is visited with no id.
func eachReference(value reflect.Value, depth int, visit func(*reference)) (finite bool) {
	if !value.IsValid() || isFlat(value.Type()) {
		return true
	}
	if depth > maxDepth {
		return false
	}
	finite = true
	within := func(part reflect.Value) { finite = finite && eachReference(part, depth+1, visit) }
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		if r, is := value.Interface().(referrer); is && value.Kind() == reflect.Pointer && !value.IsNil() {
			visit(r.base())
		} else {
			within(value.Elem())
		}
	case reflect.Slice, reflect.Array:
		for i := 0; finite && i < value.Len(); i++ {
			within(value.Index(i))
		}
	case reflect.Map:
		for entry := value.MapRange(); finite && entry.Next(); {
			within(entry.Value())
		}
	case reflect.Struct:
		if value.Type() == reflect.TypeFor[cbor.Tag]() {
			if tag := value.Field(0).Uint(); tag == handleTag || tag == refTag {
				visit(new(reference))
			}
		}
		if value.CanAddr() && value.CanInterface() {
			if r, is := value.Addr().Interface().(referrer); is {
				visit(r.base())
				break
			}
		}
		for field, part := range value.Fields() {
			if field.IsExported() || field.Anonymous && part.Kind() == reflect.Struct {
				within(part)
			}
		}
	}
	return finite
}

// isFlat reports whether values of a type are sure to contain no handle. A long slice then needs no walk.
func isFlat(t reflect.Type) bool {
	if kind := t.Kind(); kind == reflect.Slice || kind == reflect.Array {
		t = t.Elem()
	}
	return isScalar(t)
}

func isScalar(t reflect.Type) bool {
	return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
}
