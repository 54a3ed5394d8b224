package cli

import (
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
	"github.com/corral-ml/corral/internal/flags"
	"github.com/corral-ml/corral/spec"
)

// A target is what run was asked to run, as a component and its arguments.
type target struct {
	component *component.Component
	args      []string
	file      *component.JobFile
	// short marks the short form, and plain its use without -j.
	short, plain bool
}

// shortForm returns the component that a bare script stands for.
func shortForm() *component.Component {
	ddp, _ := component.Find("dist.ddp") // built in
	return ddp
}

// parseTarget sets run's own flags from args, and works out what the rest names.
func parseTarget(own *pflag.FlagSet, args []string, configured string) (t target, err error) {
	fallback, last := shortForm(), []string{"m", "script"}
	if configured != "" {
		if fallback, err = component.Find(configured); err != nil {
			return t, fmt.Errorf("[cli:run] in the config: %w", err)
		}
	}
	all := flags.NewSet()
	for _, set := range []*pflag.FlagSet{own, fallback.Flags(), shortForm().Flags()} {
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
		return t, err
	case configured != "" && (given["script"] || given["m"] || len(rest) == 0):
		t.component, t.args = fallback, append(t.args, rest...)
		return t, nil
	case given["script"] || given["m"]:
		return t.script(given["j"], rest), nil
	case len(rest) == 0:
		return t, errors.New("name a script, a job file or a component, as in corral run train.py; corral run --help says more")
	}
	name, rest := rest[0], rest[1:]
	var unknown error
	if t.component, unknown = component.Find(name); unknown == nil {
		t.args = append(t.args, rest...)
		return t, nil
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

// programFlags returns dist.ddp's flags for the script or program called name.
func programFlags(name string, noPython bool, notComponent error) ([]string, error) {
	script := []string{"--script=" + name}
	if filepath.Ext(name) == ".py" || noPython {
		return script, nil
	}
	if strings.Contains(name, ".py:") {
		return nil, fmt.Errorf("%s: components written in Python are not supported; use a job file, or a Go component", name)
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

func (t target) build(defaults []component.Default) (spec.App, []string, error) {
	if t.short { // the command line has named the program
		defaults = slices.DeleteFunc(slices.Clone(defaults), func(d component.Default) bool { return d.Flag == "script" || d.Flag == "m" })
	}
	app, warnings, err := t.component.Build(t.args, defaults...)
	if err == nil && t.plain {
		app.Roles[0].Procs = 0
	}
	return app, warnings, err
}
