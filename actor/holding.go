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

// A holding keeps an actor, an object or a reservation alive.
type holding struct {
	id   uint64
	pool *Pool
	pin  *pin
}

// A pin is undone once: on request, or when nothing refers to it.
type pin struct {
	mu       sync.RWMutex
	released bool
	cleanup  runtime.Cleanup
}

var errReleased = errors.New("the handle or reference has been released")

// holdingOf takes over a pin of the client's.
func (p *Pool) holdingOf(id uint64) holding {
	h := holding{id, p, new(pin)}
	h.pin.cleanup = runtime.AddCleanup(h.pin, func(id uint64) { p.client.Unpin(id) }, id)
	return h
}

func (h *holding) held() *holding { return h }

// borrow pins the entity once more. The caller unpins it.
func (h *holding) borrow() error {
	if h.pin == nil {
		return errReleased
	}
	h.pin.mu.RLock()
	defer h.pin.mu.RUnlock()
	if h.pin.released {
		return errReleased
	}
	h.pool.client.Pin(h.id)
	return nil
}

func (h *holding) release() {
	if h.pin == nil {
		return
	}
	h.pin.mu.Lock()
	defer h.pin.mu.Unlock()
	if !h.pin.released {
		h.pin.released = true
		h.pin.cleanup.Stop()
		h.pool.client.Unpin(h.id)
	}
}

func (h *holding) ask(ctx context.Context, op protocol.Op) error {
	if err := h.borrow(); err != nil {
		return err
	}
	defer h.pool.client.Unpin(h.id)
	answer, err := h.pool.client.Ask(ctx, protocol.Message{Op: op, ID: h.id})
	answer.Close()
	return public(err)
}

type holder interface{ held() *holding }

// deepest is beyond what decodes, and ends the walk of a value that holds itself.
const deepest = 300

// eachHolding visits the handles and references within a value, and reports whether the value has an end.
// One that has been decoded into an interface has no id.
func eachHolding(value reflect.Value, depth int, visit func(*holding)) (finite bool) {
	if !value.IsValid() || isFlat(value.Type()) {
		return true
	} else if depth > deepest {
		return false
	}
	finite = true
	within := func(part reflect.Value) { finite = finite && eachHolding(part, depth+1, visit) }
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		if h, is := value.Interface().(holder); is && value.Kind() == reflect.Pointer && !value.IsNil() {
			visit(h.held())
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
				visit(new(holding))
			}
		}
		if value.CanAddr() && value.CanInterface() {
			if h, is := value.Addr().Interface().(holder); is {
				visit(h.held())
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

// isFlat reports whether values of a type are sure to hold no handle, so that a long slice need not be walked.
func isFlat(t reflect.Type) bool {
	if kind := t.Kind(); kind == reflect.Slice || kind == reflect.Array {
		t = t.Elem()
	}
	return isScalar(t)
}

func isScalar(t reflect.Type) bool {
	return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
}
