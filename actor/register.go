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

var constructors = map[string]reflect.Value{}

// Register names a type of actor. Call it from init, or before corral.Init.
//
// The constructor is a function that returns the actor, whose exported methods can
// then be called. Each of them, and the constructor, may take a context.Context first,
// and may return an error last, after at most one result. An actor that is an io.Closer
// is closed when it is no longer wanted.
func Register(name string, constructor any) {
	function := reflect.ValueOf(constructor)
	if function.Kind() != reflect.Func || results(function.Type()) != 1 {
		panic(fmt.Sprintf("actor.Register(%q): the constructor must be a function that returns the actor, not a %T", name, constructor))
	}
	if constructors[name].IsValid() {
		panic(fmt.Sprintf("actor.Register(%q): the name is taken", name))
	}
	constructors[name] = function
}

func registered(name string) (reflect.Value, error) {
	users := slices.DeleteFunc(slices.Collect(maps.Keys(constructors)), func(name string) bool { return strings.HasPrefix(name, "corral.") })
	switch constructor := constructors[name]; {
	case constructor.IsValid():
		return constructor, nil
	case len(users) == 0:
		return constructor, fmt.Errorf("no actor type is called %q; call actor.Register before corral.Init", name)
	default:
		return constructor, fmt.Errorf("no actor type is called %q; %s", name, suggest.Hint(name, users))
	}
}

// results counts what a function returns before its error.
func results(function reflect.Type) int {
	if n := function.NumOut(); n > 0 && function.Out(n-1) == reflect.TypeFor[error]() {
		return n - 1
	}
	return function.NumOut()
}

// methods are an actor's, by their own names and by their folded ones, so that Python can call RollOut as roll_out.
type methods map[string]reflect.Value

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

func methodsOf(actor reflect.Value) methods {
	if actor.Kind() == reflect.Interface {
		actor = actor.Elem()
	}
	m := methods{}
	for method, bound := range actor.Methods() {
		m[method.Name], m[fold(method.Name)] = bound, bound
	}
	return m
}

func (m methods) find(name string) (reflect.Value, error) {
	method, found := m[name]
	if !found {
		method, found = m[fold(name)]
	}
	if !found {
		names := slices.DeleteFunc(slices.Collect(maps.Keys(m)), func(name string) bool { return name == fold(name) })
		return method, fmt.Errorf("there is no such method; %s", suggest.Hint(name, names))
	} else if results(method.Type()) > 1 {
		return method, errors.New("it has several results; return a struct")
	}
	return method, nil
}

// invoke calls a function with a payload's arguments, and returns its result, if it has one.
func (p *Pool) invoke(ctx context.Context, function reflect.Value, payload frame.Payload) (result reflect.Value, err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = &RemoteError{Type: "panic", Message: fmt.Sprint("panic: ", panicked), Traceback: string(debug.Stack())}
		}
	}()
	in, err := p.decodeArguments(ctx, function.Type(), payload)
	if err != nil {
		return result, err
	}
	out := function.Call(in)
	if count := results(function.Type()); count < len(out) && !out[count].IsNil() {
		return result, out[count].Interface().(error)
	} else if count == 1 {
		result = out[0]
	}
	return result, nil
}

func (p *Pool) decodeArguments(ctx context.Context, function reflect.Type, payload frame.Payload) (in []reflect.Value, err error) {
	var wire wireArguments
	if err := p.decodePayload(payload, &wire, "its arguments"); err != nil {
		return nil, err
	}
	// Python's keywords are the fields of a last argument.
	if len(wire.Keywords) > 0 && function.NumIn() > 0 {
		fields, err := asFields(wire.Keywords, function.In(function.NumIn()-1))
		if err != nil {
			return nil, err
		}
		wire.Positional = append(wire.Positional, fields)
	} else if len(wire.Keywords) > 0 {
		return nil, errors.New("it takes no keywords")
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
		if tagged, _, _ := strings.Cut(cmp.Or(field.Tag.Get("cbor"), field.Tag.Get("json")), ","); field.IsExported() {
			key := cmp.Or(tagged, field.Name)
			keys[fold(key)] = key
		}
	}
	for keyword, value := range keywords {
		if keys[fold(keyword)] == "" {
			return nil, fmt.Errorf("unknown field %q; %s", keyword, suggest.Hint(keyword, slices.Collect(maps.Values(keys))))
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
	fault := &protocol.Fault{Kind: protocol.Raised, Type: fmt.Sprintf("%T", err), Message: fmt.Sprintf("%s: %v", callee, err)}
	if remote, is := errors.AsType[*RemoteError](err); is {
		fault.Type, fault.Traceback = remote.Type, remote.Traceback
	}
	return fault
}
