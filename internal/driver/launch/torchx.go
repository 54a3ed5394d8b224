package launch

import (
	"fmt"
	"os"
	"strings"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

const (
	torchxImages = "ghcr.io/pytorch/torchx:"
	// torchxImage is what TorchX's last release runs its built-in components in.
	torchxImage = torchxImages + "0.7.0"
)

// adaptRoles changes each role as TorchX would for this kind of target.
func (j *Job) adaptRoles(t Target, parentRunID string) {
	for i := range j.App.Roles {
		role := &j.App.Roles[i]
		if parentRunID != "" {
			role.Env = process.Env{}.With(role.Env).With(process.Env{"TORCHX_PARENT_RUN_ID": parentRunID})
		}
		if warning := settleImage(t, role, j.Options); warning != "" {
			j.Warnings = append(j.Warnings, role.Name+": "+warning)
		}
	}
}

// setWorkspace makes a TorchX workspace the job's folder, where that has any effect.
func (j *Job) setWorkspace(workspace *string) error {
	if workspace == nil {
		return nil
	}
	dir, local := strings.TrimPrefix(*workspace, "file://"), registry.Capabilities(j.Options.Scheduler).Local
	here, _ := os.Stat(".")
	there, err := os.Stat(dir)
	switch {
	case dir == "" && local, os.SameFile(here, there):
	case dir == "":
		j.Warnings = append(j.Warnings, "an empty workspace has no effect: the job gets this folder")
	case err != nil || !there.IsDir():
		return fmt.Errorf("workspace %q is not a folder; give the path of one on this machine", *workspace)
	case local:
		j.Warnings = append(j.Warnings, "the workspace is not used: a local job runs in this folder")
	default:
		j.Options.Dir = dir
	}
	return nil
}

// settleImage treats a role's image as TorchX does: every role must have one, there is a default, and Slurm uses none.
func settleImage(t Target, role *spec.Role, options runner.Options) (warning string) {
	can := registry.Capabilities(options.Scheduler)
	fromPython := t.function != nil || t.wholeApp
	builtIn := !t.Short && t.file == nil && !fromPython
	switch {
	case can.Containers && builtIn && preflight.Image(options.Config, *role) == "":
		role.Image = torchxImage
		return "no image is named, so it runs in TorchX's, " + torchxImage + "; choose one with --image"
	case can.Containers || !fromPython || role.Image == "" || options.Config["container"] != nil:
	case strings.HasPrefix(role.Image, torchxImages):
		role.Image = ""
	case !can.Local:
		warning = fmt.Sprintf("image %s is not used; add -cfg container=apptainer to run in it", role.Image)
		role.Image = ""
	}
	return warning
}
