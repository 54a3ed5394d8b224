package runner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/spec"
)

// ignoredOptions returns the run options of TorchX's that a scheduler takes, and has no use for.
func ignoredOptions(b *backend.Backend) spec.RunOptions {
	options := slices.Clone(b.IgnoredOptions)
	for i := range options {
		options[i].Help = "has no effect: " + options[i].Help
	}
	return options
}

// dropIgnoredOptions removes the ignored options from config, and returns a warning for each that was set.
func dropIgnoredOptions(b *backend.Backend, config spec.RunConfig) (warnings []string) {
	for _, option := range ignoredOptions(b) {
		if value := config[option.Name]; value != nil && value != false {
			warnings = append(warnings, fmt.Sprintf("run option %s %s", option.Name, option.Help))
		}
		delete(config, option.Name)
	}
	return warnings
}

// withJobVariable gives each role its job's handle as TORCHX_JOB_ID. The macro keeps that true of a rerun.
func withJobVariable(app spec.App, scheduler string) spec.App {
	app.Roles = slices.Clone(app.Roles)
	for i, role := range app.Roles {
		app.Roles[i].Env = map[string]string{}
		maps.Copy(app.Roles[i].Env, role.Env)
		app.Roles[i].Env["TORCHX_JOB_ID"] = spec.Handle{Scheduler: scheduler, ID: spec.MacroAppID}.String()
	}
	return app
}
