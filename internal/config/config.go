// Package config reads .corralconfig and .torchxconfig files.
package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/internal/config/plugins"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/textfile"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// A Config is all the files that apply, merged key by key.
type Config struct {
	// Scheduler and Component are the defaults of run, and ListScheduler that of list.
	Scheduler, Component, ListScheduler string
	// Workspace is the default of run's flag, or nil.
	Workspace *string
	// Options holds run options, by scheduler.
	Options map[string]spec.RunConfig
	// Defaults holds values for flags, by component, strongest first.
	Defaults  map[string][]component.Default
	Resources map[string]spec.Resource
	// Warnings name doubtful values, and what a TorchX file has that Corral does not use.
	Warnings []string

	installed func() plugins.Index
}

// An unknownError lists what Corral does not know, and TorchX may.
type unknownError []error

func (u unknownError) Error() string { return u[0].Error() }

// andUnknown adds to earlier, which is nil or an unknownError.
func andUnknown(earlier, err error) error {
	list, _ := errors.AsType[unknownError](earlier)
	return append(list, err)
}

// Load reads and checks the files that apply in dir.
func Load(dir string, schedulers *runner.Runner) (*Config, error) {
	c := &Config{Options: map[string]spec.RunConfig{}, Defaults: map[string][]component.Default{}, Resources: map[string]spec.Resource{}}
	c.installed = sync.OnceValue(func() plugins.Index { return plugins.Installed(context.Background()) })
	files, err := findFiles(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Backward(files) {
		text, err := textfile.Read(file)
		if err != nil {
			return nil, err
		}
		sections, err := parseINI(file, text)
		if err != nil {
			return nil, err
		}
		for _, s := range sections {
			c.Warnings = append(c.Warnings, s.doubts()...)
			err := c.take(s, schedulers)
			unknown, skippable := errors.AsType[unknownError](err)
			if err != nil && (!skippable || filepath.Base(file) != torchxFileName) {
				return nil, err
			}
			for _, each := range unknown {
				c.Warnings = append(c.Warnings, fmt.Sprintf("%v (skipped)", each))
			}
		}
	}
	return c, nil
}

// take lays a section over what has been read.
func (c *Config) take(s section, schedulers *runner.Runner) error {
	kind, name, _ := strings.Cut(s.name, ":")
	usual, declared, err := schedulers.Scheduler(s.name)
	switch {
	case kind == "component":
		return c.takeDefaults(s, name)
	case kind == "resource" && name != "":
		return c.takeResource(s, name)
	case s.name == "cli:run":
		return s.read(map[string]func(string) error{
			"scheduler": into(&c.Scheduler), "component": into(&c.Component),
			"workspace": flags.Value(&c.Workspace).Set,
		})
	case s.name == "cli:list":
		return s.read(map[string]func(string) error{"scheduler": into(&c.ListScheduler)})
	case err == nil && s.name != "":
		return c.takeOptions(s, usual, declared)
	}
	known := slices.Concat(schedulers.Schedulers(), []string{"cli:run", "cli:list", "component:" + cmp.Or(name, "NAME"), "resource:" + cmp.Or(name, "NAME")})
	return unknownError{fmt.Errorf("%s: unknown section [%s]; %s", s.origin, s.name, suggest.Hint(s.name, known))}
}

func (c *Config) takeOptions(s section, scheduler string, declared spec.RunOptions) (unknown error) {
	if c.Options[scheduler] == nil {
		c.Options[scheduler] = spec.RunConfig{}
	}
	for _, e := range s.entries {
		var value any
		if e.value != "None" {
			value = e.value
		}
		option, err := declared.Find(e.key)
		if err != nil {
			unknown = andUnknown(unknown, fmt.Errorf("%s: %w", e.origin, err))
		} else if c.Options[scheduler][option.Name], err = option.Convert(value); err != nil {
			return fmt.Errorf("%s: %w", e.origin, err)
		}
	}
	return unknown
}

func (c *Config) takeDefaults(s section, name string) (unknown error) {
	// A component in Python is checked when it is run. The index is read only if a built-in one will not do.
	inPython := func() bool {
		if plugins.IsSource(name) {
			return true
		}
		_, found := c.installed().Find(name)
		return found
	}
	target, err := component.Find(name)
	if err != nil && !inPython() {
		return unknownError{fmt.Errorf("%s: %w", s.origin, err)}
	}
	for _, e := range s.entries {
		c.Defaults[name] = slices.DeleteFunc(c.Defaults[name], func(weaker component.Default) bool { return sameKey(weaker.Flag, e.key) })
		d := component.Default{Flag: e.key, Value: e.value, Origin: e.origin}
		var err error
		if target != nil {
			err = target.Check(d)
		}
		switch {
		case errors.As(err, new(*flags.UnknownError)) && !inPython():
			unknown = andUnknown(unknown, err)
		case e.value == "None":
		case err != nil && !inPython():
			return err
		default:
			c.Defaults[name] = append(c.Defaults[name], d)
		}
	}
	return unknown
}

func (c *Config) takeResource(s section, name string) error {
	r, extends := c.Resources[name]
	if !extends {
		r = spec.DefaultResource()
	}
	amount := func(target *int, defaulted *bool, parse func(string) (int, error)) func(string) error {
		return func(text string) (err error) {
			*target, err = parse(text)
			*defaulted = false
			return err
		}
	}
	memory := amount(&r.MemMB, &r.Defaulted.MemMB, units.ParseMB)
	err := s.read(map[string]func(string) error{
		"cpu": amount(&r.CPU, &r.Defaulted.CPU, count), "gpu": amount(&r.GPU, &r.Defaulted.GPU, count), "memMB": memory, "memory": memory,
		"devices": func(text string) (err error) {
			r.Devices, err = mapOf(text, count)
			return err
		},
		"capabilities": func(text string) (err error) {
			r.Capabilities, err = mapOf(text, func(text string) (any, error) { return text, nil })
			return err
		},
	})
	c.Resources[name] = r
	return err
}

// read passes each value to the reader for its key. An unknown key does not stop the rest.
func (s section) read(readers map[string]func(string) error) (unknown error) {
	var keys []string
	for key := range readers {
		keys = append(keys, key)
	}
	for _, e := range s.entries {
		if readers[e.key] == nil {
			unknown = andUnknown(unknown, fmt.Errorf("%s: unknown key %q in [%s]; %s", e.origin, e.key, s.name, suggest.Hint(e.key, keys)))
		} else if err := readers[e.key](e.value); err != nil {
			return fmt.Errorf("%s: %s: %w", e.origin, e.key, err)
		}
	}
	return unknown
}

func into(target *string) func(string) error {
	return func(text string) error {
		*target = text
		return nil
	}
}

func count(text string) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return 0, fmt.Errorf("%q is not a whole number, 0 or more", text)
	}
	return number, nil
}

func mapOf[T any](text string, parse func(string) (T, error)) (map[string]T, error) {
	list, err := keyvalue.Parse(text)
	values := map[string]T{}
	for i := 0; err == nil && i < len(list); i++ {
		values[list[i].Key], err = parse(list[i].Value)
	}
	return values, err
}
