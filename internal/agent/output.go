package agent

import (
	"cmp"
	"fmt"

	"github.com/corral-ml/corral/internal/descriptors"
	"github.com/corral-ml/corral/internal/logs"
)

// openLogs checks that the replica has what it needs, and starts its logs.
func (a *agent) openLogs() (err error) {
	peers := 0
	if a.Role == 0 && a.Replica == 0 { // which has the coordinator
		for _, role := range a.App.Roles {
			peers += role.NumReplicas
		}
	}
	if err := cmp.Or(a.checkSecrets(), descriptors.Check(a.role.ProcessesPerReplica(), peers)); err != nil {
		return err
	}
	a.recorder, err = logs.NewRecorder(a.LogDir, a.role.Name, a.Replica, a.secrets, func(err error) {
		a.notify(fmt.Sprintf("WARNING: output is being lost, but the job goes on: %v", err))
	})
	return err
}
