// Package agent runs one replica. It is the parent of all the replica's
// processes, and owns their exits, signals, limits and output.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/claim"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/internal/pool/node"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/training/rankapi"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/internal/training/saves"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

// farewell is how long an agent without a parent lets the coordinator record that.
const farewell = 2 * time.Second

var errLostCoordinator = errors.New("lost the coordinator")

// A warning is the cause of a task's being stopped with time to save its work. It names the ranks' signal.
type warning string

func (w warning) Error() string { return "warned with " + string(w) }

type agent struct {
	Config
	role     spec.Role // with its macros expanded
	hostname string
	secrets  logs.Secrets
	reaper   *process.Reaper
	reports  *wire.Sender[coordinator.Report]
	parent   *parent
	ports    []*claim.Port
	// carriers brings the connections that the coordinator has taken for a pool's head.
	carriers chan net.Conn
	calls    calls
	// cutOff is closed when no more orders will come.
	cutOff  chan struct{}
	sampler *stacks.Sampler
	saves   *saves.Tracker
	// current is the attempt whose ranks have started, and forwarded when it last got each of a user's signals.
	current   atomic.Pointer[run]
	forwarded map[string]time.Time
	// toldToLeave says that this node has been sent SIGTERM, as its ranks may have been too.
	toldToLeave atomic.Bool

	// The rest belongs to the task in hand: preparing, or an attempt.
	recorder      *logs.Recorder
	inbox         *inbox
	starter       *warm.Starter
	site          *node.Site // in the place of starter, in a pool
	storePort     *claim.Port
	setupOutput   *logs.Capture
	storage       *rankapi.Storage
	storageEnv    process.Env
	checkpointLog *logs.ReportLog
	// daemons holds the ids and sessions of what the set-up command left running.
	daemons map[int]bool
}

func init() { reexec.Register(Mode, main) }

func main([]string) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	config, parent, err := listenToParent()
	if err != nil {
		return err
	}
	a := &agent{
		Config: config, parent: parent, secrets: secretsOf(config.App), carriers: make(chan net.Conn), calls: calls{pending: map[int]chan ranksync.Answer{}},
		cutOff: make(chan struct{}), sampler: &stacks.Sampler{File: config.Socket + ".stacks"}, forwarded: map[string]time.Time{},
	}
	a.role = Macros(a.JobID, a.WorkDir, a.Replica).Apply(a.App.Roles[a.Role])
	a.trackSaves()
	a.hostname, _ = os.Hostname()
	if a.reaper, err = process.NewReaper(); err != nil {
		return err
	}
	defer a.cleanUp()
	conn, served, err := meet(parent.jobBroken, config, &ranksync.Service{Job: a.JobID, Catalog: a.shelfOf}, a.carriers)
	if err != nil {
		return err
	}
	a.reports = wire.NewSender[coordinator.Report](conn)
	if err := a.obey(wire.Receive[coordinator.Order](conn), signals); err != nil {
		return err
	}
	select {
	case <-served:
	case <-time.After(farewell):
	}
	return nil
}

// obey runs one task at a time, as the coordinator orders. It returns with none running.
func (a *agent) obey(orders <-chan coordinator.Order, signals <-chan os.Signal) (err error) {
	var stop context.CancelCauseFunc
	var done chan struct{}
	begin := func(task func(context.Context)) {
		var ctx context.Context
		ctx, stop = context.WithCancelCause(context.Background())
		done = make(chan struct{})
		go func(done chan<- struct{}) {
			defer close(done)
			task(ctx)
		}(done)
	}
	ports, portErr := a.claimPorts()
	a.reports.Send(coordinator.Report{Join: &coordinator.Join{
		ID: a.id(), Hostname: a.hostname, Peer: coordinator.Peer{Address: a.Host, Ports: ports},
	}})
	begin(func(ctx context.Context) {
		if portErr != nil {
			a.abortStart(portErr)
		} else if err := a.prepare(ctx, ports); err != nil {
			a.abortStart(err)
		}
	})
	orphaned := a.parent.gone
	for leaving := false; !leaving || done != nil; {
		select {
		case <-done:
			done = nil
			stop(nil)
			a.reports.Send(coordinator.Report{Idle: &coordinator.Idle{StorePort: a.freshStorePort()}})
		case order, open := <-orders:
			switch {
			case !open:
				orders, leaving, err = nil, true, errLostCoordinator
				close(a.cutOff)
				stop(nil)
			case order.Start != nil && !leaving:
				begin(func(ctx context.Context) { a.attempt(ctx, *order.Start) })
			case order.Answer != nil:
				a.calls.deliver(*order.Answer)
			case order.Dump != nil:
				go a.survey(*order.Dump)
			case order.Signal != "":
				a.forward(order.Signal)
			case order.Stop && order.Warning != "":
				stop(warning(order.Warning))
			case order.Stop:
				stop(nil)
			case order.Exit:
				orders, leaving = nil, true
				close(a.cutOff)
			}
		case report := <-a.parent.forwarded:
			if report.Abort != nil && report.Abort.Reason == spec.ReasonPreempted {
				a.toldToLeave.Store(true)
			}
			a.reports.Send(report)
		case name := <-a.parent.signals:
			a.forward(name)
		case received := <-signals:
			if number := received.(syscall.Signal); number == syscall.SIGUSR1 || number == syscall.SIGUSR2 {
				a.forward(unix.SignalName(number))
			} else {
				a.toldToLeave.Store(true)
				a.preempted(number, "its agent")
			}
		case <-orphaned:
			orphaned, leaving = nil, true
			a.reports.Send(a.orphanReport())
			stop(nil)
		}
	}
	return err
}

// orphanReport says that the keeper has died. A node's own goes just before its agent when a container is
// killed, and costs the job only that replica.
func (a *agent) orphanReport() coordinator.Report {
	if a.OwnKeeper {
		return coordinator.Report{Lost: a.failure(spec.ReasonNodeLost, 1, "was lost: its keeper process or its container was killed")}
	}
	return coordinator.Report{Abort: &spec.Failure{
		Reason: spec.ReasonNodeLost, Hostname: a.hostname, ExitCode: 1, Message: "the job's keeper process died, so its agents ended the job",
	}}
}

func (a *agent) failure(reason spec.Reason, code int, message string) *spec.Failure {
	return &spec.Failure{
		Reason: reason, Role: a.role.Name, Replica: a.Replica, Hostname: a.hostname, ExitCode: code, Message: a.secrets.Mask(message),
	}
}

// abortStart fails the job for a reason that a retry would meet again.
func (a *agent) abortStart(err error) {
	var failure *spec.Failure
	if !errors.As(err, &failure) {
		code := 126 // as a shell's
		if errors.Is(err, process.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
			code = 127
		}
		failure = a.failure(spec.ReasonStart, code, fmt.Sprintf("could not start: %v", err))
	}
	a.reports.Send(coordinator.Report{Abort: failure})
}

func (a *agent) notify(text string) {
	a.reports.Send(coordinator.Report{Notice: a.secrets.Mask(text)})
}

// cleanUp ends whatever outlasts attempts.
func (a *agent) cleanUp() {
	if a.starter != nil {
		a.starter.Close()
	}
	a.sweep(process.All, nil, time.Time{})
	if a.setupOutput != nil {
		a.setupOutput.Close()
	}
	own, _ := filepath.Glob(a.Socket + ".*")
	for _, path := range append(own, a.Socket) {
		home.Remove(path)
	}
	select {
	case <-a.parent.gone:
		home.Remove(filepath.Dir(a.Socket)) // all its agents are leaving, and a dead one's sockets may be there
	default:
	}
}
