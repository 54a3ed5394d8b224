package local

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestWhatHasNoEffectHereIsNamed(t *testing.T) {
	for want, change := range map[string]func(*spec.Role){
		"image team/torch is not used": func(r *spec.Role) { r.Image = "team/torch" },
		"mounts are not applied":       func(r *spec.Role) { r.Mounts = make([]spec.Mount, 1) },
		"restart_args are never used":  func(r *spec.Role) { r.RestartArgs = []string{"--resume"} },
		"CUDA_VISIBLE_DEVICES in env": func(r *spec.Role) {
			r.Resource, r.Env = spec.Resource{GPU: 1}, map[string]string{"CUDA_VISIBLE_DEVICES": "3"}
		},
	} {
		role := spec.Role{Resource: spec.DefaultResource()}
		change(&role)
		if got := warningsFor(role, true, false); len(got) != 1 || !strings.HasPrefix(got[0], want) {
			t.Errorf("got %q, want only %q", got, want)
		}
	}
}

func TestRunOptionsAreRelativeToTheSubmitFolder(t *testing.T) {
	job := scheduler.Job{
		Handle: spec.Handle{ID: "train-a1"}, Dir: "/project", Path: "/bin",
		Config: spec.RunConfig{"log_dir": "logs", "prepend_cwd": true},
	}
	plan, err := local{}.Plan(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	if dir := plan.Request.(jobdir.Request).LogDir; dir != "/project/logs/train-a1" {
		t.Errorf("the logs are in %s", dir)
	}
	if path := pathOf(job); path != "/project:/bin" {
		t.Errorf("PATH is %s", path)
	}
}
