package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/transport/frame"
)

// invoke calls a function with a payload's arguments, and returns its result, if it has one.
func (p *Pool) invoke(ctx context.Context, function reflect.Value, args frame.Payload) (out reflect.Value, err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			message := fmt.Sprint("panic: ", panicked)
			err = &RemoteError{Type: "panic", Message: message, Traceback: string(debug.Stack())}
		}
	}()
	in, err := p.decodeArguments(ctx, function.Type(), args)
	if err != nil {
		return out, err
	}
	returned, count := function.Call(in), results(function.Type())
	if count < len(returned) && !returned[count].IsNil() {
		return out, returned[count].Interface().(error)
	}
	if count == 1 {
		out = returned[0]
	}
	return out, nil
}

func (p *Pool) decodeArguments(
	ctx context.Context, function reflect.Type, args frame.Payload,
) ([]reflect.Value, error) {
	var in []reflect.Value
	var wire wireArguments
	if err := p.decodePayload(args, &wire, "its arguments"); err != nil {
		return nil, err
	}
	// Python's keyword arguments become the fields of the last argument.
	if len(wire.Keywords) > 0 {
		if function.NumIn() == 0 {
			return nil, errors.New("it takes no keywords")
		}
		fields, err := asFields(wire.Keywords, function.In(function.NumIn()-1))
		if err != nil {
			return nil, err
		}
		wire.Positional = append(wire.Positional, fields)
	}
	if function.NumIn() > 0 && function.In(0) == reflect.TypeFor[context.Context]() {
		in = append(in, reflect.ValueOf(ctx))
	}
	fixed := function.NumIn() - len(in)
	if function.IsVariadic() {
		fixed--
	}
	if given := len(wire.Positional); given < fixed || given > fixed && !function.IsVariadic() {
		return nil, fmt.Errorf("it is a %s, and got %d arguments", function, given)
	}
	for i, data := range wire.Positional {
		kind := function.In(min(len(in), function.NumIn()-1))
		if i >= fixed {
			kind = kind.Elem()
		}
		target := reflect.New(kind)
		if err := p.decodeArgument(ctx, data, target.Interface()); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
		in = append(in, target.Elem())
	}
	return in, nil
}

// asFields encodes keywords as a struct's fields, so that learning_rate finds LearningRate.
func asFields(keywords map[string]cbor.RawMessage, kind reflect.Type) ([]byte, error) {
	if kind.Kind() != reflect.Struct {
		return protocol.Encoding.Marshal(keywords)
	}
	keys, fields := map[string]string{}, map[string]cbor.RawMessage{}
	for _, field := range reflect.VisibleFields(kind) {
		tagged, _, _ := strings.Cut(cmp.Or(field.Tag.Get("cbor"), field.Tag.Get("json")), ",")
		if field.IsExported() {
			key := cmp.Or(tagged, field.Name)
			keys[fold(key)] = key
		}
	}
	for keyword, value := range keywords {
		if keys[fold(keyword)] == "" {
			known := slices.Collect(maps.Values(keys))
			return nil, fmt.Errorf("unknown field %q; %s", keyword, suggest.Hint(keyword, known))
		}
		fields[keys[fold(keyword)]] = value
	}
	return protocol.Encoding.Marshal(fields)
}

func (p *Pool) decodeArgument(ctx context.Context, data cbor.RawMessage, target any) error {
	const null = 0xf6
	if kind := reflect.TypeOf(target).Elem(); data[0] == null && isScalar(kind) {
		return fmt.Errorf("it is None or nil, and not a %s", kind)
	}
	var id uint64
	if len(data) < 16 && unmarshalTagged(data, fetchTag, &id) == nil {
		return p.fetch(ctx, id, target)
	}
	return p.decode(data, target)
}

// faultOf describes the error of a method or a constructor.
func faultOf(callee string, err error) *protocol.Fault {
	fault := protocol.Faultf(protocol.Raised, "%s: %v", callee, err)
	fault.Type = fmt.Sprintf("%T", err)
	if remote, is := errors.AsType[*RemoteError](err); is {
		fault.Type, fault.Traceback = remote.Type, remote.Traceback
	}
	return fault
}
