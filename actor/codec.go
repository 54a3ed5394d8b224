package actor

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

// Corral's own CBOR tags. An argument under fetchTag is replaced by that object's value.
const (
	handleTag = 60001
	refTag    = 60002
	fetchTag  = 60003
)

func marshalTagged(tag uint64, content any) ([]byte, error) {
	return protocol.Encoding.Marshal(cbor.Tag{Number: tag, Content: content})
}

func unmarshalTagged(data []byte, tag uint64, content any) error {
	var tagged cbor.RawTag
	if protocol.Decoding.Unmarshal(data, &tagged) != nil || tagged.Number != tag {
		return errors.ErrUnsupported
	}
	return protocol.Decoding.Unmarshal(tagged.Content, content)
}

// encode returns a value's bytes, and the ids of the handles and refs in it, which the caller must unpin.
func (p *Pool) encode(value any) (data []byte, pinned []uint64, err error) {
	finite := eachReference(reflect.ValueOf(value), 0, func(r *reference) {
		if r.pool != p {
			err = errors.New("it holds a handle or reference of another pool, or of none")
			return
		}
		if failure := r.borrow(); failure != nil {
			err = failure
			return
		}
		pinned = append(pinned, r.id)
	})
	if !finite {
		err = errors.New("it holds itself, or is nested too deeply")
	}
	if err == nil {
		data, err = protocol.Encoding.Marshal(value)
	}
	if err != nil {
		p.client.Unpin(pinned...)
		return nil, nil, fmt.Errorf("a %T cannot be serialised: %w", value, err)
	}
	return data, pinned, nil
}

// decode sets what target points to. The caller keeps the handles and refs in data alive meanwhile.
func (p *Pool) decode(data []byte, target any) (err error) {
	if err := protocol.Decoding.Unmarshal(data, target); err != nil {
		if bytes.HasPrefix(data, []byte{0xd8, shapedTag}) {
			err = fmt.Errorf("it is an array, for an actor.Array: %w", err)
		}
		return fmt.Errorf("it does not fit %s: %w", reflect.TypeOf(target).Elem(), err)
	}
	eachReference(reflect.ValueOf(target), 0, func(r *reference) {
		if r.id == 0 {
			err = errors.New("it holds a handle or a reference, which needs the type *Handle or *Ref")
		} else {
			p.client.Pin(r.id)
			*r = p.newReference(r.id)
		}
	})
	return err
}

// wireArguments are a call's payload.
type wireArguments struct {
	_          struct{} `cbor:",toarray"`
	Positional []cbor.RawMessage
	Keywords   map[string]cbor.RawMessage
}

// arguments are encoded at once, so that the caller may change its values afterwards. Futures are encoded later.
type arguments struct {
	pool    *Pool
	parts   []cbor.RawMessage
	futures map[int]anyFuture
	after   []<-chan struct{}
	bytes   int
	// pinned has the ids of all handles and refs. The receiver is granted those in nested. The others are refs
	// that are whole arguments, which it only fetches.
	pinned, nested []uint64
}

// An anyFuture is a Future of any type.
type anyFuture interface {
	Done() <-chan struct{}
	outcome() (any, error)
}

// An anyRef is a Ref of any type.
type anyRef interface {
	referrer
	isRef()
}

func (p *Pool) encodeArguments(callee string, args []any) (*arguments, error) {
	a := &arguments{pool: p, parts: make([]cbor.RawMessage, len(args))}
	for i, arg := range args {
		if future, is := arg.(anyFuture); is {
			if a.futures == nil {
				a.futures = map[int]anyFuture{}
			}
			a.futures[i], a.after = future, append(a.after, future.Done())
			continue
		}
		if err := a.set(i, arg); err != nil {
			a.release()
			return nil, fmt.Errorf("argument %d of %s: %w", i+1, callee, err)
		}
	}
	return a, nil
}

func (a *arguments) set(i int, arg any) error {
	data, pinned, err := a.pool.encode(arg)
	if _, is := arg.(anyRef); is && len(pinned) == 1 {
		data, err = marshalTagged(fetchTag, pinned[0])
	} else {
		a.nested = append(a.nested, pinned...)
	}
	a.parts[i], a.pinned, a.bytes = data, append(a.pinned, pinned...), a.bytes+len(data)
	return err
}

// finish returns the payload and the nested ids. Every future must be done.
func (a *arguments) finish() (frame.Payload, []uint64, error) {
	for i, future := range a.futures {
		value, err := future.outcome()
		if err == nil {
			err = a.set(i, value)
		}
		if err != nil {
			return frame.Payload{}, nil, err
		}
	}
	// This is wireArguments, written without checking each part again.
	var whole bytes.Buffer
	const pair, openArray, end, emptyMap = 0x82, 0x9f, 0xff, 0xa0
	whole.Grow(a.bytes + 4)
	whole.Write([]byte{pair, openArray})
	for _, part := range a.parts {
		whole.Write(part)
	}
	whole.Write([]byte{end, emptyMap})
	a.parts = nil
	payload, err := frame.NewPayload(frame.Plain, whole.Bytes())
	return payload, a.nested, err
}

func (a *arguments) release() { a.pool.client.Unpin(a.pinned...) }
