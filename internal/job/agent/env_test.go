package agent

import (
	"testing"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/spec"
)

func agentOf(role spec.Role, replica int) *agent {
	config := Config{App: spec.App{Roles: []spec.Role{role}}, Replica: replica}
	return &agent{Config: config, role: role, sampler: new(stacks.Sampler)}
}

// A template is started with commonEnv, and is refused if it reads what perWorker names. So a variable that perWorker
// misses would reach a fork too late.
func TestRanksGetTorchrunsVariablesAndOnlyPerWorkerOnesDiffer(t *testing.T) {
	for _, minReplicas := range []int{0, 1} {
		a := agentOf(spec.Role{Name: "r", NumReplicas: 2, MinReplicas: minReplicas, Procs: 4}, 1)
		start := coordinator.Start{Attempt: 3}
		start.Members = []int{0, 1}
		start.Peers = map[string][]coordinator.Peer{"r": {{Address: "first", Ports: map[string]int{"ui": 1}}, {}}}
		common, own := a.commonEnv(process.Env{"RANK": "9"}), a.workerEnv(start, 2)
		for name := range own {
			if _, shared := common[name]; shared || !a.perWorker(name) {
				t.Errorf("%s is set for one rank, but is treated as common to all", name)
			}
		}
		for name, want := range map[string]string{
			"RANK": "6", "LOCAL_RANK": "2", "GROUP_RANK": "1", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4",
			"MASTER_ADDR": "first", "TORCHELASTIC_RESTART_COUNT": "3",
		} {
			if got := common.With(own)[name]; got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	}
}

func TestSrunsTaskVariablesAreHiddenOnlyWhereTheyCountAgents(t *testing.T) {
	for numbersAgents, want := range map[bool]string{false: "1", true: ""} {
		a := agentOf(spec.Role{Env: map[string]string{"PMI_RANK": "7"}}, 0)
		a.NumbersAgents = numbersAgents
		env := a.commonEnv(process.Env{"SLURM_PROCID": "1", "PMI_RANK": "7"})
		if env["SLURM_PROCID"] != want || env["PMI_RANK"] != "7" {
			t.Errorf("with NumbersAgents %t: got %v", numbersAgents, env)
		}
	}
}
