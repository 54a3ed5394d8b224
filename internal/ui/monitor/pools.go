package monitor

import (
	"context"
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/driver/pooljob"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// poolTimeout is how long a pool has to answer.
const poolTimeout = 20 * time.Second

type pool struct{ *pooljob.Inspector }

func (p *pool) close() { p.Close() }

// Pool returns what a pool is doing. One that has ended has only its dead actors.
func (w *Watcher) Pool(ctx context.Context, handle spec.Handle) (*protocol.Status, error) {
	job, err := w.runner.Describe(ctx, handle)
	if err != nil {
		return nil, classify(err)
	}
	if !workload.Of(job.App).OnDemand {
		return nil, notFound(fmt.Errorf("%s is not a pool", handle))
	}
	found := protocol.Idle()
	status, err := w.runner.Status(ctx, handle)
	if err == nil && status.State.Terminal() {
		return w.endedPool(ctx, handle)
	}
	if err != nil || status.State != spec.Running {
		return found, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), poolTimeout)
	defer cancel()
	err = w.pools.use(handle.String(), func() (*pool, error) {
		inspector, err := pooljob.NewInspector(ctx, w.runner, job, func(string) {})
		return &pool{inspector}, err
	}, func(p *pool) (err error) {
		found, err = p.Status(ctx)
		return err
	})
	if err != nil {
		w.pools.drop(handle.String())
	}
	return found, err
}

func (w *Watcher) endedPool(ctx context.Context, handle spec.Handle) (*protocol.Status, error) {
	o, err := w.open(ctx, handle)
	if err != nil {
		return nil, err
	}
	history, err := historyOf(logs.Files(o.root, everyReplica), logs.DeathsRank)
	found := protocol.Idle()
	found.Dead = append(found.Dead, history.Dead...)
	return found, err
}
