package pooljob

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/pool/node"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/reconnect"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

const (
	// reachLimit is how long a pool that is running may fail to answer.
	reachLimit = time.Minute
	// verdictLimit is how long to wait for the scheduler to say why a pool has gone.
	verdictLimit = 2 * time.Second
)

// A way leads from this process to a pool.
type way struct {
	runner *runner.Runner
	job    scheduler.Job
	// socket is a node's: the pool's first if that is on this machine, and else gateway's, in folder.
	socket, folder string
	gateway        *node.Node
	// announcer is the gateway, for the goroutine that dials again.
	announcer atomic.Pointer[node.Node]
	// suspended is set once the driver has been told so.
	suspended atomic.Bool
}

// Find returns the job of the pool that a handle, the start of an id, or "last" names.
func Find(ctx context.Context, r *runner.Runner, name string) (scheduler.Job, error) {
	handle, err := r.Resolve(ctx, name)
	if err != nil {
		return scheduler.Job{}, err
	}
	job, err := r.Describe(ctx, handle)
	if err == nil && !workload.Of(job.App).OnDemand {
		err = fmt.Errorf("%s is not a pool; corral pool start makes one", handle)
	}
	return job, err
}

func (w *way) local() bool { return registry.Capabilities(w.job.Handle.Scheduler).Local }

// open waits for the pool to run, telling why it does not, and connects to it.
func (w *way) open(ctx context.Context, lease time.Duration, notify func(string)) error {
	if err := w.awaitRunning(ctx, notify); err != nil {
		return err
	}
	var err error
	if !w.local() {
		if w.folder, err = home.SocketFolder(); err != nil {
			return err
		}
		w.socket = filepath.Join(w.folder, "gateway")
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if w.gateway, err = node.NewGateway(ctx, w.socket, lease, w.dial); err == nil {
			w.announcer.Store(w.gateway)
			break
		} else if ctx.Err() != nil || errors.As(err, new(reconnect.Final)) {
			return err
		} else if time.Since(began) > reachLimit || errors.As(err, new(*protocol.Fault)) {
			return fmt.Errorf("reach %s: %w", w.job.Handle, err)
		}
	}
	if w.local() {
		go w.gateway.Close()
		w.socket, w.gateway = w.gateway.HeadSocket(), nil
	}
	return nil
}

func (w *way) awaitRunning(ctx context.Context, notify func(string)) error {
	said := ""
	for pacer := new(poll.Pacer); ; {
		status, err := w.runner.Status(ctx, w.job.Handle)
		switch {
		case err != nil || status.State == spec.Running:
			return err
		case status.State.Terminal():
			return errors.New(verdict(status))
		case status.Message != said && status.Message != "":
			notify("the pool is not running yet: " + status.Message)
		}
		said = status.Message
		if err := pacer.Wait(ctx, false); err != nil {
			return err
		}
	}
}

func (w *way) dial(ctx context.Context) (net.Conn, error) {
	conn, err := w.runner.Dial(ctx, w.job.Handle)
	if err == nil {
		conn, err = coordinator.ReachPool(conn)
	}
	if err == nil {
		w.suspended.Store(false)
		return conn, nil
	}
	if status, statusErr := w.runner.Status(ctx, w.job.Handle); status.State.Terminal() {
		return nil, reconnect.Final{Err: errors.New(verdict(status))}
	} else if errors.As(statusErr, new(*spec.UnknownJobError)) {
		return nil, reconnect.Final{Err: statusErr}
	} else if status.Suspended {
		if n := w.announcer.Load(); n != nil && !w.suspended.Swap(true) {
			n.Announce("calls wait until the pool runs again: " + status.Message)
		}
		return nil, reconnect.ErrSuspended
	}
	return nil, err
}

func verdict(status spec.AppStatus) string {
	switch failure := status.Failure; {
	case failure != nil:
		return strings.Join(append([]string{fmt.Sprintf("the pool %s failed: %v", status.Handle, failure)}, failure.Output...), "\n")
	case status.State == spec.Cancelled:
		return fmt.Sprintf("the pool %s was stopped", status.Handle)
	}
	return fmt.Sprintf("the pool %s has ended, since its driver left", status.Handle)
}

// explain says why the pool no longer answers.
func (w *way) explain() string {
	ctx, cancel := context.WithTimeout(context.Background(), verdictLimit)
	defer cancel()
	if status, err := w.runner.Wait(ctx, w.job.Handle); err == nil {
		return verdict(status)
	}
	how := "its first node no longer answers"
	if w.gateway != nil && w.gateway.Err() != nil {
		how = w.gateway.Err().Error()
	}
	return fmt.Sprintf("lost the pool %s: %s; corral why %s may say more", w.job.Handle, how, w.job.Handle.ID)
}

func (w *way) close() {
	if w.gateway != nil {
		w.gateway.Close()
	}
	if w.folder != "" {
		_ = os.RemoveAll(w.folder) // only a socket is there
	}
}
