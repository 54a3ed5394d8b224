package agent

import (
	"context"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/provenance"
)

// checkOrigin keeps a Trainer's job from resuming another training. Its driver may not have seen the storage.
func (a *agent) checkOrigin(ctx context.Context, env process.Env) error {
	if a.Replica != 0 || a.role.Checkpoints.Name == "" {
		return nil
	}
	run, err := storage.New(a.Run, env)
	if err != nil {
		return err
	}
	return provenance.Admit(ctx, run, a.JobID, a.App.Roles[a.Role])
}
