package actor

import (
	"context"
	"errors"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

// A Ref is a reference to a value in the pool, which each node fetches at most once. Given as
// an argument, it is replaced by that value. Within an argument, it stays a Ref.
type Ref[T any] struct{ reference }

// Put stores a value for as long as any process has its Ref.
func Put[T any](ctx context.Context, pool *Pool, value T) (*Ref[T], error) {
	data, pinned, err := pool.encode(value)
	if err != nil {
		return nil, err
	}
	defer pool.client.Unpin(pinned...)
	payload, err := frame.NewPayload(frame.Plain, data)
	if err != nil {
		return nil, err
	}
	id, err := pool.client.Create(ctx, protocol.Message{Op: protocol.Put, Payload: payload, References: pinned})
	if err != nil {
		return nil, publicError(err)
	}
	return &Ref[T]{pool.newReference(id)}, nil
}

// Get returns a copy of the value.
func (r *Ref[T]) Get(ctx context.Context) (value T, err error) {
	if err := r.borrow(); err != nil {
		return value, err
	}
	defer r.pool.client.Unpin(r.id)
	err = r.pool.fetch(ctx, r.id, &value)
	return value, err
}

func (p *Pool) fetch(ctx context.Context, id uint64, target any) error {
	object, err := p.client.Ask(ctx, protocol.Message{Op: protocol.Get, ID: id})
	if err != nil {
		return publicError(err)
	}
	defer object.Close()
	return p.decodePayload(object.Payload, target, "the object")
}

// Release drops the reference. The garbage collector also does this, eventually.
func (r *Ref[T]) Release() { r.release() }

func (*Ref[T]) isRef() {}

// MarshalCBOR is for package actor's own use.
func (r *Ref[T]) MarshalCBOR() ([]byte, error) { return marshalTagged(refTag, r.id) }

// UnmarshalCBOR is for package actor's own use.
func (r *Ref[T]) UnmarshalCBOR(data []byte) error {
	if unmarshalTagged(data, refTag, &r.id) != nil {
		return errors.New("it is not a reference; one that is a whole argument arrives as its value")
	}
	return nil
}
