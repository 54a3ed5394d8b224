// Package agent runs one replica. It is the parent of all the replica's
// processes, and owns their exits, signals, limits and output.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/claim"
	"github.com/corral-ml/corral/internal/coordinator"
	"github.com/corral-ml/corral/internal/logs"
	"github.com/corral-ml/corral/internal/pool/node"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/reexec"
	"github.com/corral-ml/corral/internal/warm"
	"github.com/corral-ml/corral/internal/wire"
	"github.com/corral-ml/corral/spec"
)

// farewell is how long an agent without a parent lets the coordinator record that.
const farewell = 2 * time.Second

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

	// The rest belongs to the task in hand: preparing, or an attempt.
	recorder    *logs.Recorder
	inbox       *inbox
	starter     *warm.Starter
	site        *node.Site // in the place of starter, in a pool
	storePort   *claim.Port
	setupOutput *logs.Capture
	// daemons holds the ids and sessions of what the set-up command left running.
	daemons map[int]bool
}

func init() { reexec.Register(Mode, main) }

func main([]string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	config, parent, err := listenToParent()
	if err != nil {
		return err
	}
	a := &agent{Config: config, parent: parent, secrets: secretsOf(config.App), carriers: make(chan net.Conn)}
	a.role = Macros(a.JobID, cmp.Or(a.CodeDir, a.WorkDir), a.Replica).Apply(a.App.Roles[a.Role])
	a.hostname, _ = os.Hostname()
	if a.reaper, err = process.NewReaper(); err != nil {
		return err
	}
	defer a.cleanUp()
	conn, served, err := meet(parent.jobBroken, config, a.carriers)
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
	var stop context.CancelFunc
	var done chan struct{}
	begin := func(task func(context.Context)) {
		var ctx context.Context
		ctx, stop = context.WithCancel(context.Background())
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
			stop()
			a.reports.Send(coordinator.Report{Idle: &coordinator.Idle{StorePort: a.freshStorePort()}})
		case order, open := <-orders:
			switch {
			case !open:
				orders, leaving, err = nil, true, errors.New("lost the coordinator")
				stop()
			case order.Start != nil && !leaving:
				begin(func(ctx context.Context) { a.attempt(ctx, *order.Start) })
			case order.Stop:
				stop()
			case order.Exit:
				orders, leaving = nil, true
			}
		case report := <-a.parent.forwarded:
			a.reports.Send(report)
		case received := <-signals:
			exit := process.Exit{Code: 128 + int(received.(syscall.Signal)), Signal: received.(syscall.Signal)}
			failure := a.failure(spec.ReasonPreempted, exit.Code, "was told to leave: its agent received "+exit.SignalName())
			failure.Signal = exit.SignalName()
			a.reports.Send(coordinator.Report{Abort: failure})
		case <-orphaned:
			orphaned, leaving = nil, true
			a.reports.Send(coordinator.Report{Abort: &spec.Failure{
				Reason: spec.ReasonNodeLost, Hostname: a.hostname, ExitCode: 1, Message: "the job's keeper process died, so its agents ended the job",
			}})
			stop()
		}
	}
	return err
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
	errorFiles, _ := filepath.Glob(a.Socket + ".*")
	for _, path := range append(errorFiles, a.Socket) {
		_ = os.Remove(path)
	}
	select {
	case <-a.parent.gone:
		_ = os.Remove(filepath.Dir(a.Socket)) // the last agent out succeeds
	default:
	}
}
