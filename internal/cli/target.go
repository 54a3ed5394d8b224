package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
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

// A target is what run was asked to run, as a component and its arguments.
type target struct {
	component *component.Component
	args      []string
	file      *component.JobFile
	// function is set if the component is written in Python.
	function *plugins.Function
	// defaults are values for the component's flags that beat the config files'.
	defaults []component.Default
	// ready marks an app that came whole on stdin, as from Python's runner.
	ready bool
	// short marks the short form, and plain its use without -j.
	short, plain bool
}

// shortForm returns the component that a bare script stands for.
func shortForm() *component.Component {
	ddp, _ := component.Find("dist.ddp") // built in
	return ddp
}

// parseTarget sets run's own flags from args, and works out what the rest names. The caller closes the target's function.
func parseTarget(own *pflag.FlagSet, args []string, configured string, known *finder) (t target, err error) {
	last := []string{"m", "script"}
	fallback := target{component: shortForm()}
	var stale error // it matters only if nothing else is named
	if configured != "" {
		if found, function, err := known.find(configured); err != nil {
			stale = fmt.Errorf("[cli:run] in the config: %w", err)
		} else {
			fallback.component, fallback.function = found, function
		}
		defer func() {
			if t.function != fallback.function {
				fallback.function.Close()
			}
		}()
	}
	all := flags.NewSet()
	for _, set := range []*pflag.FlagSet{own, fallback.component.Flags(), shortForm().Flags()} {
		set.VisitAll(func(flag *pflag.Flag) {
			if all.Lookup(flag.Name) == nil && (flag.Shorthand == "" || all.ShorthandLookup(flag.Shorthand) == nil) {
				all.AddFlag(flag)
			}
		})
	}
	given := map[string]bool{}
	take := func(args []string, last ...string) (rest []string, err error) {
		settings, rest, err := flags.Scan(all, args, last...)
		for _, setting := range settings {
			if own.Lookup(setting.Flag.Name) == nil {
				t.args, given[setting.Flag.Name] = append(t.args, setting.Word()), true
			} else if err := setting.Apply(); err != nil {
				return nil, err
			}
		}
		return rest, err
	}
	rest, err := take(args, last...)
	switch {
	case err != nil:
		return t, cmp.Or(stale, err)
	case own.Changed("stdin") && len(t.args)+len(rest) > 0:
		return t, errors.New("--stdin names the component and its arguments, so give none here")
	case own.Changed("stdin"):
		return t, nil
	case configured != "" && (given["script"] || given["m"] || len(rest) == 0 || strings.HasPrefix(rest[0], "-") || !allOfShortForm(given)):
		if len(t.args) > 0 && len(rest) > 0 && !given["script"] && !given["m"] {
			t.args = append(t.args, "--")
		}
		fallback.args = slices.Concat(t.args, rest)
		return fallback, stale
	case given["script"] || given["m"]:
		return t.script(given["j"], rest), nil
	case len(rest) == 0:
		return t, errors.New("name a script, a job file or a component, as in corral run train.py; corral run --help says more")
	}
	name, rest := rest[0], rest[1:]
	var unknown error
	if _, statErr := os.Stat(name); filepath.Ext(name) != ".py" || statErr != nil { // a plain script has no need of the plug-ins
		if t.component, t.function, unknown = known.find(name); unknown == nil || plugins.IsSource(name) && statErr != nil {
			t.args = append(t.args, rest...)
			return t, unknown
		}
	}
	if extension := strings.ToLower(filepath.Ext(name)); extension == ".yaml" || extension == ".yml" {
		if t.file, err = component.ReadJobFile(name); errors.Is(err, fs.ErrNotExist) {
			return t, fmt.Errorf("job file %q does not exist; check its path", name)
		} else if err != nil {
			return t, err
		}
		rest, err = take(rest)
		t.component, t.args = t.file.Component, append(t.args, rest...)
		return t, err
	}
	words, err := programFlags(name, given["no_python"], unknown)
	t.args = append(t.args, words...)
	return t.script(given["j"], rest), err
}

func allOfShortForm(given map[string]bool) bool {
	set := shortForm().Flags()
	return !slices.ContainsFunc(slices.Collect(maps.Keys(given)), func(name string) bool { return set.Lookup(name) == nil })
}

// programFlags returns dist.ddp's flags for the script or program called name.
func programFlags(name string, noPython bool, notComponent error) ([]string, error) {
	script := []string{"--script=" + name}
	if filepath.Ext(name) == ".py" || noPython {
		return script, nil
	}
	_, statErr := os.Stat(name)
	if _, err := exec.LookPath(name); err == nil || statErr == nil || name == "python" || strings.ContainsRune(name, '/') {
		return append(script, "--no_python=true"), nil
	}
	if strings.ContainsRune(name, '.') {
		return nil, fmt.Errorf("no such file, and %w", notComponent)
	}
	return nil, fmt.Errorf("no such program on PATH, and %w", notComponent)
}

// script completes the short form.
func (t target) script(shaped bool, args []string) target {
	t.component, t.short, t.plain = shortForm(), true, !shaped
	if t.plain {
		t.args = append(t.args, "-j=1")
	}
	t.args = slices.Concat(t.args, []string{"--"}, args)
	return t
}

// asksForHelp reports whether --help is among the component's own flags.
func (t target) asksForHelp() bool {
	set := t.component.Flags()
	set.Bool("help", false, "")
	settings, _, _ := flags.Scan(set, t.args, "help")
	return slices.ContainsFunc(settings, func(s flags.Setting) bool { return s.Flag.Name == "help" })
}

func (t target) build(defaults []component.Default, known *finder) (spec.App, []string, error) {
	defer t.function.Close()
	if t.short { // the command line has named the program
		defaults = slices.DeleteFunc(slices.Clone(defaults), func(d component.Default) bool {
			return slices.Contains([]string{"script", "m", "script_args", "args"}, d.Flag)
		})
	}
	if slices.ContainsFunc(t.args, func(arg string) bool { return strings.HasPrefix(arg, "-h=") }) ||
		slices.ContainsFunc(defaults, func(d component.Default) bool { return d.Flag == "h" }) {
		known.installed()
	}
	app, warnings, err := t.component.Build(t.args, defaults...)
	if err == nil && t.plain {
		app.Roles[0].Procs = 0
		if _, wanted := app.Roles[0].Ports[spec.StorePort]; wanted {
			warnings = append(warnings, "a plain process has no MASTER_PORT; add -j to use that port")
		}
	}
	return app, warnings, err
}
