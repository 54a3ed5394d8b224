// Package component makes apps from command lines: through the built-in
// components, through Go functions that a program registers, and from job files.
package component

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/spec"
)

// A Component turns arguments into an app.
type Component struct {
	Name string
	// Summary says in a line what it runs.
	Summary string
	// Description follows the summary in its help.
	Description string
	// ArgsName is the key under which a Default gives the arguments that follow the flags.
	// TorchX's "args" and "script_args" do too.
	ArgsName string
	// bind returns flags for a fresh options value, and the function that uses it.
	bind func() binding
}

type binding struct {
	set   *pflag.FlagSet
	rest  *[]string
	build func(*Builder) (spec.App, error)
}

// New makes a component of a function. Each exported field of its options struct
// is a flag, described by these tags:
//
//	flag:"name"      by default the field's name in snake_case; "..." makes a []string
//	                 take the arguments that follow the flags
//	short:"n"        a one-letter alias
//	help:"text"
//	default:"value"  as it would be typed
//	required:"true"
//
// A field is a string, bool, int, float64, []string, map[string]string or an
// encoding.TextUnmarshaler, or a pointer to one, which stays nil unless given.
// Embedded structs add their fields. New panics on any other type.
func New[Options any](name, summary string, build func(*Builder, Options) (spec.App, error)) *Component {
	c := define(name, summary, build)
	c.bind()
	return c
}

// define is New without the check, which the built-ins leave to their tests.
func define[Options any](name, summary string, build func(*Builder, Options) (spec.App, error)) *Component {
	return FromFlags(name, summary, func(set *pflag.FlagSet) (*[]string, func(*Builder) (spec.App, error)) {
		options := new(Options)
		rest, err := flags.Bind(set, options)
		if err != nil {
			panic(fmt.Sprintf("component %s: %v", name, err))
		}
		return rest, func(b *Builder) (spec.App, error) { return build(b, *options) }
	})
}

// FromFlags makes a component whose flags are known only at run time. For each use, declare adds the flags to a fresh
// set. It returns where the arguments after the flags go, or nil, and the function that then builds the app.
func FromFlags(
	name, summary string,
	declare func(*pflag.FlagSet) (rest *[]string, build func(*Builder) (spec.App, error)),
) *Component {
	return &Component{Name: name, Summary: summary, bind: func() binding {
		set := flags.NewSet()
		rest, build := declare(set)
		return binding{set, rest, build}
	}}
}

var (
	registryMu sync.Mutex // guards the map that registry returns
	registry   = sync.OnceValue(builtins)
)

// Register makes a component available by name, in place of any other of that name.
func Register(c *Component) {
	registryMu.Lock()
	defer registryMu.Unlock()
	registry()[c.Name] = c
}

// All returns the built-in and registered components, sorted by name.
func All() []*Component {
	registryMu.Lock()
	defer registryMu.Unlock()
	return slices.SortedFunc(maps.Values(registry()), func(a, b *Component) int {
		return strings.Compare(a.Name, b.Name)
	})
}

// Find returns the component called name.
func Find(name string) (*Component, error) {
	var names []string
	for _, c := range All() {
		if c.Name == name {
			return c, nil
		}
		names = append(names, c.Name)
	}
	return nil, fmt.Errorf("unknown component %q; %s", name, suggest.Hint(name, names))
}

// A Default is a value for a flag that is not typed, as from a config file.
type Default struct {
	// Flag has no dashes in front.
	Flag, Value string
	// Origin says where it was written, for errors.
	Origin string
}

// Build returns the app for args, and any warnings about them. Of two defaults
// for one flag, the first counts.
func (c *Component) Build(args []string, defaults ...Default) (app spec.App, warnings []string, err error) {
	bound := c.bind()
	b := &Builder{typed: map[string]bool{}, origins: map[string]string{}}
	if err := c.parse(bound, args); err != nil {
		return app, nil, err
	}
	bound.set.VisitAll(func(flag *pflag.Flag) { b.typed[flag.Name] = flag.Changed })
	if err := c.fill(bound, defaults, b.origins); err != nil {
		return app, nil, err
	}
	bound.set.VisitAll(func(flag *pflag.Flag) {
		switch {
		case flag.Changed || err != nil:
		case flags.Required(flag):
			err = fmt.Errorf("%s needs %s; corral run %[1]s --help lists its flags", c.Name, flags.Spell(flag.Name))
		case flag.DefValue != "":
			err = flags.Setting{Flag: flag, Value: flag.DefValue}.Apply()
		}
	})
	if err == nil {
		app, err = bound.build(b)
	}
	return app, b.warnings, err
}

func (c *Component) parse(bound binding, args []string) error {
	settings, rest, err := flags.Scan(bound.set, args)
	var unknown *flags.UnknownError
	if errors.As(err, &unknown) && bound.rest != nil {
		return fmt.Errorf("%s: %w (the program's own flags go after --)", c.Name, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	for _, setting := range settings {
		if err := setting.Apply(); err != nil {
			return err
		}
	}
	if bound.rest != nil {
		*bound.rest = rest
	} else if len(rest) > 0 {
		return fmt.Errorf("%s takes only flags, not %q; corral run %[1]s --help lists them", c.Name, rest[0])
	}
	return nil
}

func (c *Component) fill(bound binding, defaults []Default, origins map[string]string) error {
	for _, d := range defaults {
		flag := bound.set.Lookup(d.Flag)
		if flag == nil && bound.rest != nil && slices.Contains([]string{c.ArgsName, "args", "script_args"}, d.Flag) {
			if len(*bound.rest) == 0 {
				*bound.rest = strings.Fields(d.Value)
			}
			continue
		}
		if flag == nil {
			return fmt.Errorf("%s: %s has an %w", d.Origin, c.Name, flags.Unknown(bound.set, flags.Spell(d.Flag)))
		}
		if !flag.Changed {
			origins[flag.Name] = d.Origin
			if err := (flags.Setting{Flag: flag, Value: d.Value}).Apply(); err != nil {
				return fmt.Errorf("%s: %w", d.Origin, err)
			}
		}
	}
	return nil
}

// Check reports whether Build could use a default.
func (c *Component) Check(d Default) error {
	return c.fill(c.bind(), []Default{d}, map[string]string{})
}

// Flags returns the component's flags, for a command line that mixes them with others.
func (c *Component) Flags() *pflag.FlagSet { return c.bind().set }

// Help returns the component's usage and flags.
func (c *Component) Help() string {
	bound, trailing := c.bind(), ""
	if bound.rest != nil {
		trailing = " [--] [ARGS...]"
	}
	about := strings.TrimSpace(c.Summary + "\n\n" + c.Description)
	return fmt.Sprintf("%s\n\nUsage:\n  corral run [RUN FLAGS] %s [FLAGS]%s\n\nFlags:\n%s", about, c.Name, trailing,
		flags.Usage(bound.set))
}
