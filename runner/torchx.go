package runner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/corral-ml/corral/spec"
)

// aliases holds TorchX's names for our schedulers.
var aliases = map[string]string{"local_cwd": "local", "local_docker": "docker"}

// torchxOptions returns the run options of TorchX's that a scheduler takes, so that command lines and configs carry over, and has no use for.
func torchxOptions(scheduler string) (options spec.RunOptions) {
	add := func(name string, kind spec.OptionType, why string) {
		options = append(options, spec.RunOption{Name: name, Type: kind, Help: "has no effect: " + why})
	}
	if scheduler == "slurm" {
		add("job_dir", spec.StringOption, "the code is always a snapshot, and the job runs in the working directory")
	}
	if scheduler == "docker" || scheduler == "kubernetes" {
		add("image_repo", spec.StringOption, "the code travels without a new image")
		add("quiet", spec.BoolOption, "no image is built")
	}
	if scheduler == "kubernetes" {
		add("validate_spec", spec.BoolOption, "the cluster checks the job at submit")
		add("reserved_millicpu", spec.IntOption, "use patch to change a pod's requests")
		add("reserved_memmb", spec.IntOption, "use patch to change a pod's requests")
		add("efa_device_count", spec.IntOption, "set devices in a [resource:NAME] of the config")
	}
	return options
}

// dropTorchXOptions removes those options from config, and returns a warning for each that was set.
func dropTorchXOptions(scheduler string, config spec.RunConfig) (warnings []string) {
	for _, option := range torchxOptions(scheduler) {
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
