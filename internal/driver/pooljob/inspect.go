package pooljob

import (
	"context"

	"github.com/corral-ml/corral/internal/pool/client"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
)

// An Inspector stays connected to a pool, since on a cluster each connection costs a job step or an exec.
type Inspector struct{ connection *connection }

// NewInspector waits for a pool to run, and tells notify why it is not running yet.
func NewInspector(ctx context.Context, r *runner.Runner, job scheduler.Job, notify func(string)) (*Inspector, error) {
	c := &connection{runner: r, job: job, notify: notify}
	if err := c.open(ctx, 0); err != nil {
		c.close()
		return nil, err
	}
	return &Inspector{c}, nil
}

// Status returns what the pool is doing.
func (i *Inspector) Status(ctx context.Context) (*protocol.Status, error) {
	request := protocol.Message{Op: protocol.Inspect, Flag: true}
	c, answer, err := client.Connect(ctx, i.connection.socket, request, client.Hooks{Explain: i.connection.explain})
	if err != nil {
		return nil, err
	}
	c.Close()
	return answer.Status, nil
}

// Close ends the connection.
func (i *Inspector) Close() { i.connection.close() }

// Inspect connects to a pool, returns what it is doing, and disconnects.
func Inspect(ctx context.Context, r *runner.Runner, job scheduler.Job, notify func(string)) (*protocol.Status, error) {
	inspector, err := NewInspector(ctx, r, job, notify)
	if err != nil {
		return nil, err
	}
	defer inspector.Close()
	return inspector.Status(ctx)
}
