package local

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/corral-ml/corral/internal/agent"
	"github.com/corral-ml/corral/internal/gpu"
	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/keeper"
	"github.com/corral-ml/corral/internal/memory"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/pyjob"
	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// mostProcesses stops a slip such as -j 1000x8 from swamping the machine.
const mostProcesses = 4096

func (local) Options() spec.RunOptions {
	return spec.RunOptions{
		{Name: "log_dir", Type: spec.StringOption, Help: "keep logs in a folder of this one, named after the job, that delete leaves alone"},
		{Name: "prepend_cwd", Type: spec.BoolOption, Default: false, Help: "put the working directory first on PATH"},
		{Name: "auto_set_cuda_visible_devices", Type: spec.BoolOption, Default: true, Help: "give each replica that states a GPU count its own GPUs"},
	}
}

func (local) Plan(ctx context.Context, job scheduler.Job) (*scheduler.Plan, error) {
	request := jobdir.Request{AssignGPUs: job.Config["auto_set_cuda_visible_devices"] == true}
	request.Host, _ = os.Hostname()
	if dir, _ := job.Config["log_dir"].(string); dir != "" {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(job.Dir, dir)
		}
		request.LogDir = filepath.Join(dir, job.Handle.ID)
	}
	plan := &scheduler.Plan{Job: job}
	retries := slices.ContainsFunc(job.App.Roles, func(role spec.Role) bool { return role.MaxRetries > 0 })
	for _, role := range job.App.Roles {
		role = agent.Macros(job.Handle.ID, job.Dir, 0).Apply(role)
		plan.Obstacle = cmp.Or(plan.Obstacle, checkProgram(ctx, job, role))
		for _, warning := range unmet(role, request.AssignGPUs, retries) {
			if len(job.App.Roles) > 1 {
				warning = role.Name + ": " + warning
			}
			plan.Warnings = append(plan.Warnings, warning)
		}
	}
	plan.Obstacle = cmp.Or(plan.Obstacle, checkSize(job.App))
	if request.AssignGPUs && plan.Obstacle == nil {
		request.GPUs, plan.Obstacle = findGPUs(ctx, keeper.GPUsFor(job.App))
	}
	plan.Request = request
	return plan, nil
}

// pathOf returns the PATH that the job's processes inherit.
func pathOf(job scheduler.Job) string {
	env := process.Env{"PATH": job.Path}
	if job.Config["prepend_cwd"] == true {
		env.Prepend("PATH", job.Dir)
	}
	return env["PATH"]
}

func checkProgram(ctx context.Context, job scheduler.Job, role spec.Role) error {
	if info, err := os.Stat(job.Dir); err != nil || !info.IsDir() {
		return fmt.Errorf("the job's working directory, %s, is gone", job.Dir)
	}
	if role.Setup != "" {
		return nil // it may be what installs the program or fetches the script
	}
	env := process.ParseEnv(os.Environ()).With(process.Env{"PATH": pathOf(job)}).With(role.Env)
	program, err := process.Find(role.Entrypoint, job.Dir, env["PATH"])
	if err != nil {
		return err
	}
	python, _ := pyjob.Parse(role.Entrypoint, role.Args)
	return cmp.Or(python.CheckScript(job.Dir), python.CheckModule(ctx, program, job.Dir, env.List()))
}

func checkSize(app spec.App) error {
	if app.Processes() > mostProcesses {
		return fmt.Errorf("the job has %d processes, and one machine takes at most %d; lower -j or the replicas", app.Processes(), mostProcesses)
	}
	total := 0
	for _, role := range app.Roles {
		if limit, stated := role.Resource.StatedMemMB(); stated {
			total += limit * role.NumReplicas
		}
	}
	if total == 0 {
		return nil
	}
	if machine := memory.MachineMB(); machine > 0 && total > machine {
		return fmt.Errorf("the job asks for %s of memory in all and this machine has %s; ask for less", units.FormatMB(total), units.FormatMB(machine))
	}
	return nil
}

func findGPUs(ctx context.Context, count int) ([]gpu.Device, error) {
	if count == 0 {
		return nil, nil
	}
	asked := "the job asks for " + units.Count(count, "GPU")
	devices, err := gpu.Visible(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s, and none was found: %w", asked, err)
	}
	if len(devices) >= count {
		return devices, nil
	}
	if list, set := os.LookupEnv(gpu.VisibleVariable); set {
		return nil, fmt.Errorf("%s and %s=%q leaves %d; ask for fewer, or widen it", asked, gpu.VisibleVariable, list, len(devices))
	}
	return nil, fmt.Errorf("%s and this machine has %d; ask for fewer", asked, len(devices))
}

// unmet lists what a role asks for that has no effect here.
func unmet(role spec.Role, assignGPUs, retries bool) (warnings []string) {
	warn := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	warn(role.Image != "", "image %s is not used: a local job runs in this folder and environment", role.Image)
	warn(len(role.Mounts) > 0, "mounts are not applied: a local job sees this machine's files as they are")
	warn(len(role.Resource.Devices) > 0, "devices %v are not reserved on this machine", slices.Sorted(maps.Keys(role.Resource.Devices)))
	warn(role.MinReplicas != 0 && role.MinReplicas < role.NumReplicas, "a local job is not elastic: it runs all %d replicas", role.NumReplicas)
	warn(len(role.RestartArgs) > 0 && !retries, "restart_args are never used without max_retries")
	_, limited := role.Resource.StatedMemMB()
	warn(limited && !memory.Measurable, "the memory limit is not enforced on this system")
	_, counted := role.Resource.StatedGPU()
	_, set := role.Env[gpu.VisibleVariable]
	warn(counted && set && assignGPUs, "%s in env gives way to the GPUs that Corral assigns; to narrow those, set it on the corral command", gpu.VisibleVariable)
	return warnings
}
