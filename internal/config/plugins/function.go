package plugins

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/spec"
)

// A Signature is what a Python function's parameters and docstring say.
type Signature struct {
	Name string `json:"name"`
	// Source is FILE.py:FUNCTION or MODULE:FUNCTION.
	Source      string      `json:"source"`
	Summary     string      `json:"summary"`
	Description string      `json:"description"`
	Parameters  []parameter `json:"parameters"`
	// Rest names the parameter that takes the arguments after the flags, if one does.
	Rest string `json:"rest"`
}

type parameter struct {
	Name string `json:"name"`
	// Alias is another spelling, with no dash.
	Alias string `json:"alias"`
	// Kind is str, int, float, bool, list or dict.
	Kind     string `json:"kind"`
	Help     string `json:"help"`
	Required bool   `json:"required"`
}

var sourcePattern = regexp.MustCompile(`^(.*\.py|[\pL_][\pL\pN_.]*):[\pL\pN_]*$`)

// IsSource reports whether name has the form FILE.py:FUNCTION or MODULE:FUNCTION.
func IsSource(name string) bool { return sourcePattern.MatchString(name) }

// A Function is a component that is written in Python. One interpreter describes and calls it, so that
// its module is imported once.
type Function struct {
	Signature
	start  func() (*interpreter, error)
	python *interpreter
}

// Open returns the function that s describes. With only a Source, it asks Python for the rest.
func Open(ctx context.Context, s Signature) (*Function, error) {
	f := &Function{Signature: s, start: func() (*interpreter, error) {
		python, err := findPython()
		if err != nil {
			return nil, fmt.Errorf("%s is written in Python: %w", s.Source, err)
		}
		return startInterpreter(ctx, python)
	}}
	if s.Name == "" {
		if err := f.load(); err != nil {
			f.Close()
			return nil, err
		}
		f.Name = s.Source
	}
	return f, nil
}

func (f *Function) load() (err error) {
	if f.python != nil {
		return nil
	}
	f.python, err = f.start()
	if err != nil {
		return err
	}
	name := f.Name
	err = f.python.call("load", &f.Signature, f.Source, NamedResources())
	f.Name = name
	return err
}

// Close ends the interpreter. It may be called again, and on nil.
func (f *Function) Close() {
	if f != nil {
		f.python.close()
		f.python = nil
	}
}

// Text returns the source code of the function's module.
func (f *Function) Text() (text string, err error) {
	if err = f.load(); err == nil {
		err = f.python.call("text", &text)
	}
	return text, err
}

// Component returns the function as a component, whose flags are its parameters.
func (f *Function) Component() *component.Component {
	bind := func(set *pflag.FlagSet) (rest *[]string, build func(*component.Builder) (spec.App, error)) {
		values := f.declare(set)
		if f.Rest != "" {
			rest = &[]string{}
		}
		return rest, func(*component.Builder) (app spec.App, err error) {
			given := map[string]any{}
			for name, value := range values {
				if set.Changed(name) {
					given[name] = value
				}
			}
			if err = f.load(); err == nil {
				err = f.python.call("call", &app, given, rest)
			}
			return app, err
		}
	}
	c := component.FromFlags(f.Name, f.Summary, bind)
	c.Description, c.ArgsName = f.Description, f.Rest
	return c
}

// declare adds a flag for each parameter, and returns where their values will be.
func (s Signature) declare(set *pflag.FlagSet) map[string]any {
	values, aliases := map[string]any{}, map[string]string{}
	set.SetNormalizeFunc(func(set *pflag.FlagSet, name string) pflag.NormalizedName {
		if usual, isAlias := aliases[name]; isAlias {
			name = usual
		}
		return flags.Normalize(set, name)
	})
	for _, p := range s.Parameters {
		var target any
		switch p.Kind {
		case "int":
			target = new(int)
		case "float":
			target = new(float64)
		case "bool":
			target = new(bool)
		case "list":
			target = &flags.CommaList{}
		case "dict":
			target = &[]keyvalue.Pair{}
		default:
			target = new(string)
		}
		values[p.Name] = target
		if p.Alias != "" {
			aliases[p.Alias], p.Help = p.Name, strings.TrimSpace(p.Help+" (also -"+p.Alias+")")
		}
		flags.Add(set, target, p.Name, "", p.Help, p.Required)
	}
	return values
}
