package actor

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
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
		const problem = "the constructor must be a function that returns the actor"
		panic(fmt.Sprintf("actor.Register(%q): %s, not a %T", name, problem, constructor))
	}
	if constructors[name].IsValid() {
		panic(fmt.Sprintf("actor.Register(%q): the name is taken", name))
	}
	constructors[name] = function
}

func registered(name string) (reflect.Value, error) {
	constructor := constructors[name]
	if constructor.IsValid() {
		return constructor, nil
	}
	isBuiltIn := func(name string) bool { return strings.HasPrefix(name, "corral.") }
	names := slices.DeleteFunc(slices.Collect(maps.Keys(constructors)), isBuiltIn)
	if len(names) == 0 {
		return constructor, fmt.Errorf("no actor type is called %q; call actor.Register before corral.Init", name)
	}
	return constructor, fmt.Errorf("no actor type is called %q; %s", name, suggest.Hint(name, names))
}

// results counts what a function returns before its error.
func results(function reflect.Type) int {
	if n := function.NumOut(); n > 0 && function.Out(n-1) == reflect.TypeFor[error]() {
		return n - 1
	}
	return function.NumOut()
}

// methods has an actor's methods by name and by folded name, so that Python can call RollOut as roll_out.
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
	}
	if results(method.Type()) > 1 {
		return method, errors.New("it has several results; return a struct")
	}
	return method, nil
}
