package agent

import (
	"cmp"
	"fmt"

	"github.com/corral-ml/corral/internal/host/fdlimit"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/text/units"
)

// openLogs checks that the replica has what it needs, and starts its logs.
func (a *agent) openLogs() (err error) {
	if err := cmp.Or(a.checkSecrets(), fdlimit.CheckReplica(a.App, a.Role, a.Replica)); err != nil {
		return err
	}
	a.recorder, err = logs.NewRecorder(a.LogDir, a.role.Name, a.Replica, a.secrets, func(err error) {
		a.notify(fmt.Sprintf("WARNING: output is being lost, but the job goes on: %v", err))
	})
	if err != nil {
		return err
	}
	a.recorder.Limit(a.MaxLog, func() {
		a.notify(fmt.Sprintf("warning: a replica's logs have reached %s, so they keep only their head and tail; -cfg max_log=SIZE changes that",
			units.FormatMB(int(a.MaxLog/units.MB))))
	})
	return nil
}
