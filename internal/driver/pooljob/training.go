package pooljob

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/driver/trainjob"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A Training is a Python Trainer's.
type Training struct {
	trainjob.Options
	// Memory is a worker's, if it was given with a unit, and Packages are those that the function is seen to use.
	Memory   string
	Packages []string
	// GroupIfTorch says that the workers make a process group if they have PyTorch.
	GroupIfTorch bool `json:",omitempty"`
	// Edition changes when the function's source does.
	Edition string
}

// Plan returns its job.
func (t Training) Plan(ctx context.Context, r *runner.Runner, driver Driver) (*scheduler.Plan, error) {
	o, role := &t.Options, &t.Role
	if t.Memory != "" {
		size, err := units.ParseMB(t.Memory)
		if err != nil {
			return nil, fmt.Errorf("a worker's memory: %w", err)
		}
		o.Resources = maps.Clone(o.Resources)
		o.Resources["memory"] = float64(size) * units.MB
	}
	if dir := driver.ScriptDir; dir != "" && !isBelow(dir, o.Dir) {
		switch can := registry.Capabilities(o.Scheduler); {
		case !can.SharedFolder:
			o.Project = dir // the project is where the script is
		case can.Containers:
			role.Mounts = append(slices.Clone(role.Mounts), spec.Mount{Type: spec.BindMount, Src: dir, Dst: dir, ReadOnly: true})
		}
	}
	role.Env = process.Env(role.Env).With(process.Env{warm.EditionVariable: t.Edition})
	o.Complete = func(role *spec.Role, job scheduler.Job) error {
		words, err := driver.interpreter(job)
		if err != nil {
			return err
		}
		role.Entrypoint, role.Args = words[0], slices.Concat(words[1:], []string{"-m", pycmd.WorkerModule})
		packages := t.Packages
		if t.GroupIfTorch && (driver.Python != "" || hasOwnPython(job)) {
			packages = append(slices.Clone(packages), "torch") // the driver cannot tell, and most have it
		}
		role.Preload = cmp.Or(role.Preload, strings.Join(append(warm.Heavy(packages), "corral._train.worker"), ","))
		return nil
	}
	return o.Plan(ctx, r)
}

// isBelow reports whether a real path is within dir, which is by default the working directory.
func isBelow(path, dir string) bool {
	dir, _ = filepath.Abs(dir) // what follows reports a folder that has gone
	dir, _ = filepath.EvalSymlinks(dir)
	relative, _ := filepath.Rel(dir, path)
	return filepath.IsLocal(relative)
}
