package slurm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestWhatRolesAskOfSlurm(t *testing.T) {
	plain := spec.Role{NumReplicas: 2, Resource: spec.Resource{CPU: 3, MemMB: 100}}
	ranks := spec.Role{NumReplicas: 4, Procs: 2, Resource: spec.Resource{CPU: 8, GPU: 2, MemMB: 900}}
	elastic := ranks
	elastic.MinReplicas = 2
	for want, roles := range map[string][]spec.Role{
		"--ntasks=4 --cpus-per-task=3 --mem-per-cpu=34M":        {plain, plain},
		"--cpus-per-task=8 --nodes=2-4 --gres=gpu:2 --mem=900M": {elastic},
		"--ntasks=2 --cpus-per-task=3 --mem-per-cpu=34M : " +
			"--ntasks=4 --cpus-per-task=8 --nodes=4 --ntasks-per-node=1 --gres=gpu:2 --mem=900M": {plain, ranks},
	} {
		groups, _ := groupRoles(scheduler.Job{App: spec.App{Roles: roles}})
		var flags []string
		for _, g := range groups {
			flags = append(flags, strings.Join(g.allocationFlags(), " "))
		}
		if got := strings.Join(flags, " : "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestUsersFlagsCannotReplaceCorralsOwn(t *testing.T) {
	for text, want := range map[string]string{
		"--exclusive --nice=5": "<nil>",
		"--nice 5":             `"5" is not a flag`,
		"--":                   `"--" is not a flag`,
		"--job-n=other":        "Corral sets --job-n itself",
		"-N4":                  "Corral sets -N4 itself",
	} {
		_, err := passedFlags(scheduler.Job{Config: spec.RunConfig{"sbatch": text}}, "sbatch")
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
