package agent

import (
	"context"

	"github.com/corral-ml/corral/internal/origin"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/storage"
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
	return origin.Admit(ctx, run, a.JobID, a.App.Roles[a.Role])
}
