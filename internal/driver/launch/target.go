package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/config/plugins"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/spec"
)

// A Target is what the user asked to run, as a component and its arguments.
type Target struct {
	Component *component.Component
	// Short marks the short form, in which a script or a program is named directly.
	Short bool

	args []string
	file *component.JobFile
	// function is set if the component is written in Python.
	function *plugins.Function
	// defaults are values for the component's flags, which beat those in the config files.
	defaults []component.Default
	// wholeApp marks an app that came ready-made in a Request.
	wholeApp bool
	// plain marks the short form without -j, which runs one process and no process group.
	plain bool
}

// Close ends the interpreter of a component that is written in Python. It may be called again.
func (t Target) Close() { t.function.Close() }

// ShortForm returns the component that a bare script stands for.
func ShortForm() *component.Component {
	ddp, _ := component.Find("dist.ddp") // built in
	return ddp
}

// A commandLine separates the flags of corral run from those of the component.
type commandLine struct {
	own, all *pflag.FlagSet
	// args are the component's flags so far, and given has their names.
	args  []string
	given map[string]bool
}

func newCommandLine(own *pflag.FlagSet, fallback *component.Component) *commandLine {
	all := flags.NewSet()
	for _, set := range []*pflag.FlagSet{own, fallback.Flags(), ShortForm().Flags()} {
		set.VisitAll(func(flag *pflag.Flag) {
			if all.Lookup(flag.Name) == nil && (flag.Shorthand == "" || all.ShorthandLookup(flag.Shorthand) == nil) {
				all.AddFlag(flag)
			}
		})
	}
	return &commandLine{own: own, all: all, given: map[string]bool{}}
}

// scan takes the flags at the start of args, stopping after any that is named in last, and returns the rest.
func (c *commandLine) scan(args []string, last ...string) ([]string, error) {
	settings, rest, err := flags.Scan(c.all, args, last...)
	for _, setting := range settings {
		if c.own.Lookup(setting.Flag.Name) == nil {
			c.args, c.given[setting.Flag.Name] = append(c.args, setting.Word()), true
			continue
		}
		if err := setting.Apply(); err != nil {
			return nil, err
		}
	}
	return rest, err
}

// ParseTarget sets the flags in own from args, and works out what the rest names. Configured is the default component
// of the config files, if they have one. The caller closes the target, even after an error.
func ParseTarget(own *pflag.FlagSet, args []string, configured string, finder *Finder) (t Target, err error) {
	fallback := Target{Component: ShortForm()}
	var fallbackErr error // it matters only if nothing else is named
	if configured != "" {
		found, function, err := finder.Find(configured)
		if err != nil {
			fallbackErr = fmt.Errorf("[cli:run] in the config: %w", err)
		} else {
			fallback.Component, fallback.function = found, function
		}
		defer func() {
			if t.function != fallback.function {
				fallback.Close()
			}
		}()
	}
	line := newCommandLine(own, fallback.Component)
	rest, err := line.scan(args, "m", "script")
	hasScript := line.given["script"] || line.given["m"]
	namesTarget := len(rest) > 0 && !strings.HasPrefix(rest[0], "-")
	switch {
	case err != nil:
		return t, cmp.Or(fallbackErr, err)
	case own.Changed("stdin") && len(line.args)+len(rest) > 0:
		return t, errors.New("--stdin names the component and its arguments, so give none here")
	case own.Changed("stdin"):
		return t, nil
	case configured != "" && (hasScript || !namesTarget || !allOfShortForm(line.given)):
		if len(line.args) > 0 && len(rest) > 0 && !hasScript {
			line.args = append(line.args, "--")
		}
		fallback.args = slices.Concat(line.args, rest)
		return fallback, fallbackErr
	case hasScript:
		return line.script(rest), nil
	case len(rest) == 0:
		return t, errors.New("name a script, a job file or a component, as in corral run train.py; " +
			"corral run --help says more")
	}
	return line.named(rest[0], rest[1:], finder)
}

// named returns the component, the job file, the script or the program called name.
func (c *commandLine) named(name string, rest []string, finder *Finder) (Target, error) {
	_, missing := os.Stat(name)
	var notComponent error
	if filepath.Ext(name) != ".py" || missing != nil { // a plain script has no need of the plug-ins
		found, function, err := finder.Find(name)
		if err == nil || plugins.IsSource(name) && missing != nil {
			return Target{Component: found, function: function, args: slices.Concat(c.args, rest)}, err
		}
		notComponent = err
	}
	if extension := strings.ToLower(filepath.Ext(name)); extension == ".yaml" || extension == ".yml" {
		return c.jobFile(name, rest)
	}
	words, err := programFlags(name, c.given["no_python"], notComponent)
	c.args = append(c.args, words...)
	return c.script(rest), err
}

func (c *commandLine) jobFile(name string, rest []string) (Target, error) {
	file, err := component.ReadJobFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return Target{}, fmt.Errorf("job file %q does not exist; check its path", name)
	}
	if err != nil {
		return Target{}, err
	}
	rest, err = c.scan(rest)
	return Target{Component: file.Component, file: file, args: slices.Concat(c.args, rest)}, err
}

// script returns the short form, with the script's own arguments.
func (c *commandLine) script(args []string) Target {
	t := Target{Component: ShortForm(), Short: true, plain: !c.given["j"], args: c.args}
	if t.plain {
		t.args = append(t.args, "-j=1")
	}
	t.args = slices.Concat(t.args, []string{"--"}, args)
	return t
}

func allOfShortForm(given map[string]bool) bool {
	set := ShortForm().Flags()
	for name := range given {
		if set.Lookup(name) == nil {
			return false
		}
	}
	return true
}

// programFlags returns dist.ddp's flags for the script or program called name.
func programFlags(name string, noPython bool, notComponent error) ([]string, error) {
	script := []string{"--script=" + name}
	if filepath.Ext(name) == ".py" || noPython {
		return script, nil
	}
	_, statErr := os.Stat(name)
	_, pathErr := exec.LookPath(name)
	if pathErr == nil || statErr == nil || name == "python" || strings.ContainsRune(name, '/') {
		return append(script, "--no_python=true"), nil
	}
	if strings.ContainsRune(name, '.') {
		return nil, fmt.Errorf("no such file, and %w", notComponent)
	}
	return nil, fmt.Errorf("no such program on PATH, and %w", notComponent)
}

// AsksForHelp reports whether --help is among the component's own flags.
func (t Target) AsksForHelp() bool {
	set := t.Component.Flags()
	set.Bool("help", false, "")
	settings, _, _ := flags.Scan(set, t.args, "help")
	return slices.ContainsFunc(settings, func(s flags.Setting) bool { return s.Flag.Name == "help" })
}

func (t Target) build(defaults []component.Default, finder *Finder) (spec.App, []string, error) {
	defer t.Close()
	if t.Short { // the command line has named the program
		defaults = slices.DeleteFunc(slices.Clone(defaults), func(d component.Default) bool {
			return slices.Contains([]string{"script", "m", "script_args", "args"}, d.Flag)
		})
	}
	if slices.ContainsFunc(t.args, func(arg string) bool { return strings.HasPrefix(arg, "-h=") }) ||
		slices.ContainsFunc(defaults, func(d component.Default) bool { return d.Flag == "h" }) {
		finder.LoadPlugins()
	}
	app, warnings, err := t.Component.Build(t.args, defaults...)
	if err == nil && t.plain {
		app.Roles[0].Procs = 0
		if _, wanted := app.Roles[0].Ports[spec.StorePort]; wanted {
			warnings = append(warnings, "a plain process has no MASTER_PORT; add -j to use that port")
		}
	}
	return app, warnings, err
}
