package remote

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/spec"
)

// keeperMode makes this program a replica's keeper for one incarnation. Like all modes, it keeps its first spelling.
const keeperMode = "_kubernetes_life"

func init() { reexec.Register(keeperMode, keeper.ServeNode) }

const (
	mirrorPeriod = 100 * time.Millisecond
	watchPeriod  = time.Second

	shortestPause = 100 * time.Millisecond
	longestPause  = 5 * time.Second
)

// A Platform is what a replica needs of its scheduler. Its methods wait out an outage until their context ends.
type Platform interface {
	// ReadState returns the job's state, and a version that changes whenever the state does.
	ReadState(ctx context.Context) (state State, version string, err error)
	// SetState sets one key of the state.
	SetState(ctx context.Context, key, value string) error
	// AddKey adds a key with no value, and reports false if the state no longer has the given version.
	AddKey(ctx context.Context, key, version string) (bool, error)
	// AllPlaced reports whether every replica that the job needs has a machine. Until then the job is in the
	// queue, and none of its clocks runs.
	AllPlaced(ctx context.Context) bool
	// Addresses returns where other replicas reach this one, and the fixed host and port of the coordinator.
	Addresses() (ownHost, coordinatorHost string, port int)
}

// A Replica runs from a job folder of its own, as a node with a shared disk would, and keeps that folder and the
// job's State in step. SetUp makes one.
type Replica struct {
	dir    jobdir.Dir
	record jobdir.Record
	// task is the replica's index in the request's tasks. The first one hosts the coordinator.
	task     int
	platform Platform
}

// Run takes part in each incarnation of the job, and writes the replica's output to out as frames. It returns the
// state in which the job has ended. If leaving ends first, as when the machine is taken away, it stops the replica
// and returns spec.Pending: the job is to go on with a replacement.
func (r *Replica) Run(leaving context.Context, platform Platform, out io.Writer) (spec.State, error) {
	r.platform = platform
	stopForwarding := r.forwardOutput(out)
	defer stopForwarding()
	ctx := context.WithoutCancel(leaving) // a replica that is leaving must still store its journal
	pause := shortestPause
	for {
		state, version, err := platform.ReadState(ctx)
		if err != nil {
			return "", err
		}
		events, err := state.SyncJournals(r.dir)
		if err != nil {
			return "", err
		}
		ending := FinalEnding(r.record.App, events)
		switch {
		case ending != nil:
			return ending.State, nil
		case state.Cancelled():
			return spec.Cancelled, nil
		case leaving.Err() != nil:
			return spec.Pending, nil
		case r.task != 0:
			err = r.join(leaving, state.incarnations())
		case platform.AllPlaced(ctx):
			err = r.lead(leaving, state, version)
		default:
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		}
		if err != nil {
			return "", err
		}
	}
}

// lead begins the next incarnation, and returns when that has ended.
func (r *Replica) lead(leaving context.Context, state State, version string) error {
	ctx, incarnation := context.WithoutCancel(leaving), state.incarnations()
	// This is a compare-and-swap, so that no two coordinators share an incarnation.
	claimed, err := r.platform.AddKey(ctx, journalKey(incarnation), version)
	if !claimed {
		return err
	}
	m, err := newMirror(r.platform, r.dir, incarnation, state)
	if err != nil {
		return err
	}
	running, err := r.startKeeper(leaving, incarnation)
	if err != nil {
		return err
	}
	if err := m.follow(running); err != nil {
		return err
	}
	if len(m.events) == 0 && leaving.Err() == nil {
		ownLog, _ := os.ReadFile(r.dir.OwnLog())
		return fmt.Errorf("the coordinator did not start: %s", ownLog)
	}
	return nil
}

// join runs the replica under the first replica's coordinator, and returns when the incarnation has ended.
func (r *Replica) join(leaving context.Context, incarnation int) error {
	_, host, port := r.platform.Addresses()
	address := net.JoinHostPort(host, strconv.Itoa(port))
	if err := atomicfile.Publish(r.dir.Address(incarnation), []byte(address)); err != nil {
		return err
	}
	running, err := r.startKeeper(leaving, incarnation)
	if err != nil {
		return err
	}
	<-running.Done()
	time.Sleep(3 * mirrorPeriod) // an ending may be on its way to the state
	return nil
}

// startKeeper returns a context that ends when the keeper has exited.
func (r *Replica) startKeeper(leaving context.Context, incarnation int) (context.Context, error) {
	node := keeper.Node{Task: r.task, Incarnation: incarnation}
	node.Host, _, node.Port = r.platform.Addresses()
	path, argv, err := reexec.Command(keeperMode, node.Args(r.dir)...)
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(leaving, path)
	command.Args, command.Stderr = argv, os.Stderr
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	if err := command.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = command.Wait() // the journal tells how it went
		exited()
	}()
	go r.watchState(running, incarnation, command.Process)
	return running, nil
}

// watchState passes a request to cancel on to the keeper, and stops a keeper whose incarnation is obsolete.
func (r *Replica) watchState(running context.Context, incarnation int, keeper *os.Process) {
	// In a large job, the replicas after the first ask less often.
	period := watchPeriod * time.Duration(1+min(r.task, len(r.record.Request.Tasks)/10))
	for sleep(running, period) == nil {
		state, _, err := r.platform.ReadState(running)
		if err != nil {
			continue
		}
		if state.Cancelled() {
			if err := r.dir.RequestCancel(state[cancelKey] == cancelNow); err != nil {
				log.Print(err)
			}
		}
		if r.isObsolete(state, incarnation) {
			_ = keeper.Signal(syscall.SIGTERM)
		}
	}
}

func (r *Replica) isObsolete(state State, incarnation int) bool {
	if r.task == 0 {
		return state.incarnations() > incarnation+1 // a replacement has begun the next one
	}
	// A replica that is still looking for the coordinator would not hear of the ending.
	events, _ := state.SyncJournals(r.dir)
	return FinalEnding(r.record.App, events) != nil
}

// sleep fails if ctx ends first.
func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
