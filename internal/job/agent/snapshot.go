package agent

import (
	"cmp"
	"os"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/snapshot"
)

// useSnapshot has the role's program and its shells read their code from the snapshot. It adds to env.
func (a *agent) useSnapshot(env process.Env) (err error) {
	if a.CodeDir == "" {
		return nil
	}
	copied := snapshot.Copy{Dir: a.CodeDir, Of: a.WorkDir}
	if began := a.setupBegan(copied); began != nil {
		err = copied.ReleaseChanged(began.ModTime())
	}
	a.role.Entrypoint, a.role.Args = copied.Command(a.role.Entrypoint, a.role.Args)
	return cmp.Or(err, copied.HookShells(env))
}

// setupBegan returns a file that was written just before the job's set-up commands, or nil if it has none.
// A file's time is by the clock of the shared file system, and not this node's.
func (a *agent) setupBegan(copied snapshot.Copy) os.FileInfo {
	info, err := os.Stat(copied.SetupMarker())
	if err != nil && a.role.Setup != "" {
		info, _ = os.Stat(a.AddressFile) // the coordinator's, which every agent has read
	}
	return info
}
