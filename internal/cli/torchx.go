package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// torchxImage is what TorchX's last release runs its built-in components in.
const torchxImage = torchxImages + "0.7.0"

const torchxImages = "ghcr.io/pytorch/torchx:"

// torchxFlags are the flags that run has for TorchX's sake.
type torchxFlags struct {
	workspace   *string
	parentRunID string
	stdin       bool
}

func (f *torchxFlags) addTorchXFlags(set *pflag.FlagSet) {
	flags.Add(set, &f.workspace, "workspace", "", "the job's folder, on any scheduler but local (default this one)", false)
	flags.Add(set, &f.workspace, "buck_target", "", "", false).Hidden = true
	flags.Add(set, &f.parentRunID, "parent_run_id", "", "passed to the job as TORCHX_PARENT_RUN_ID", false)
	set.BoolVar(&f.stdin, "stdin", false, "read what to run from stdin, as JSON")
	// Several processes' lines always have prefixes, and Corral's own few have no levels.
	set.Bool("tee_logs", false, "")
	set.Lookup("tee_logs").Hidden = true
	flags.Add(set, new(string), "log_level", "", "", false).Hidden = true
}

// applyTorchX changes a job as the flags say, and as TorchX would for its kind of target. It returns warnings.
func (f torchxFlags) applyTorchX(t target, app *spec.App, options *runner.Options) ([]string, error) {
	var warnings []string
	for i := range app.Roles {
		role := &app.Roles[i]
		if f.parentRunID != "" {
			role.Env = process.Env{}.With(role.Env).With(process.Env{"TORCHX_PARENT_RUN_ID": f.parentRunID})
		}
		if warning := settleImage(t, role, *options); warning != "" {
			warnings = append(warnings, role.Name+": "+warning)
		}
	}
	if f.workspace == nil {
		return warnings, nil
	}
	dir, local := strings.TrimPrefix(*f.workspace, "file://"), registry.Capabilities(options.Scheduler).Local
	here, _ := os.Stat(".")
	there, err := os.Stat(dir)
	switch {
	case dir == "" && local, os.SameFile(here, there):
	case dir == "":
		warnings = append(warnings, "an empty workspace has no effect: the job gets this folder")
	case err != nil || !there.IsDir():
		return nil, fmt.Errorf("workspace %q is not a folder; give the path of one on this machine", *f.workspace)
	case local:
		warnings = append(warnings, "the workspace is not used: a local job runs in this folder")
	default:
		options.Dir = dir
	}
	return warnings, nil
}

// settleImage treats a role's image as TorchX does, which requires one of every role, has a default, and uses none on Slurm.
func settleImage(t target, role *spec.Role, options runner.Options) (warning string) {
	can := registry.Capabilities(options.Scheduler)
	inPython, contained := t.function != nil || t.ready, can.Containers
	switch {
	case contained && !t.short && t.file == nil && !inPython && preflight.Image(options.Config, *role) == "":
		role.Image = torchxImage
		return "no image is named, so it runs in TorchX's, " + torchxImage + "; choose one with --image"
	case contained || !inPython || role.Image == "" || options.Config["container"] != nil:
	case strings.HasPrefix(role.Image, torchxImages):
		role.Image = ""
	case !can.Local:
		warning, role.Image = fmt.Sprintf("image %s is not used; add -cfg container=apptainer to run in it", role.Image), ""
	}
	return warning
}
