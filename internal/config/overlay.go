package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// Overlay returns base with the given run options laid over it, however their names are spelt.
func Overlay[V any](declared spec.RunOptions, base spec.RunConfig, given map[string]V) (spec.RunConfig, error) {
	merged := spec.RunConfig{}
	maps.Copy(merged, base)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		option, err := declared.Find(key)
		if err != nil {
			return nil, err
		}
		merged[option.Name] = given[key]
	}
	return merged, nil
}

// JobOptions returns the options of a job in dir, by default the working directory: given, over those of the config files.
func JobOptions(r *runner.Runner, dir, scheduler string, given spec.RunConfig) (options runner.Options, warnings []string, err error) {
	if options.Dir, err = filepath.Abs(dir); err != nil {
		return options, nil, fmt.Errorf("find the working directory: %w", err)
	}
	files, err := Load(options.Dir, r)
	if err != nil {
		return options, nil, err
	}
	options.Scheduler, options.Config, err = files.For(r, scheduler, given)
	return options, files.Warnings, err
}

// For returns a scheduler's own name, and its run options: given, over those of the files.
func (c *Config) For(r *runner.Runner, scheduler string, given spec.RunConfig) (string, spec.RunConfig, error) {
	name, declared, err := r.Scheduler(scheduler)
	if err != nil {
		return "", nil, err
	}
	merged, err := Overlay(declared, c.Options[name], given)
	return name, merged, err
}
