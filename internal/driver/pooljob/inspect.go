package pooljob

import (
	"context"

	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
)

// An Inspector stays connected to a pool, since on a cluster each connection costs a job step or an exec.
type Inspector struct{ way *way }

// NewInspector waits for a pool to run, telling why it does not.
func NewInspector(ctx context.Context, r *runner.Runner, job scheduler.Job, notify func(string)) (*Inspector, error) {
	w := &way{runner: r, job: job}
	if err := w.open(ctx, 0, notify); err != nil {
		w.close()
		return nil, err
	}
	return &Inspector{w}, nil
}

// Status returns what the pool is doing.
func (i *Inspector) Status(ctx context.Context) (*protocol.Status, error) {
	c, answer, err := client.Connect(ctx, i.way.socket, protocol.Message{Op: protocol.Inspect, Flag: true}, client.Hooks{Explain: i.way.explain})
	if err != nil {
		return nil, err
	}
	c.Close()
	return answer.Status, nil
}

// Close ends the connection.
func (i *Inspector) Close() { i.way.close() }

// Inspect is an Inspector's Status, once.
func Inspect(ctx context.Context, r *runner.Runner, job scheduler.Job, notify func(string)) (*protocol.Status, error) {
	inspector, err := NewInspector(ctx, r, job, notify)
	if err != nil {
		return nil, err
	}
	defer inspector.Close()
	return inspector.Status(ctx)
}
