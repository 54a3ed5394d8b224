package agent

import (
	"maps"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/workload"
)

// taskPrefixes start the variables with which srun and its MPI plug-ins number a step's tasks.
var taskPrefixes = []string{
	"OMPI_COMM_WORLD_", "PMI_", "PMIX_", "SLURM_GTIDS", "SLURM_LOCALID", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_PROCID",
	"SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE",
}

// hideTasks removes those variables where they count agents and not the user's processes. Lightning, Accelerate and
// many scripts would take them for their own rank and size. A job that the user's own srun has started keeps them.
func (a *agent) hideTasks(env process.Env) {
	if a.Granted == 0 && !workload.Of(a.App).OnDemand {
		return
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		_, asked := a.role.Env[name]
		return !asked && slices.ContainsFunc(taskPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}
