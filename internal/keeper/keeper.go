// Package keeper is the local scheduler's process for one job, in the place of
// slurmd or the kubelet. It starts the agents and outlives them, and it and they
// each clean up after the other's death.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/agent"
	"github.com/corral-ml/corral/internal/atomicfile"
	"github.com/corral-ml/corral/internal/coordinator"
	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/wire"
	"github.com/corral-ml/corral/spec"
)

const (
	// requestPeriod is how often the keeper looks for a request to cancel.
	requestPeriod = 50 * time.Millisecond
	// stuckAfter is how long agents have to stop, beyond their grace periods.
	stuckAfter = 5 * time.Second
)

type keeper struct {
	dir              jobdir.Dir
	record           jobdir.Record
	sdkDir, cacheDir string
	alive            *os.File
	reaper           *process.Reaper
	journal          *journal.File
	// cancelled ends when the job is to stop, and forced when it is to stop at once.
	cancelled, forced context.Context

	agents []*agentProcess
	exits  chan *agentProcess
}

// Main runs a keeper process.
func Main(args []string) (err error) {
	if len(args) != 3 {
		return errors.New("only Corral itself starts keepers")
	}
	syscall.CloseOnExec(aliveFD)
	syscall.CloseOnExec(lifelineFD)
	k := &keeper{dir: jobdir.Dir(args[0]), sdkDir: args[1], cacheDir: args[2], alive: os.NewFile(aliveFD, "alive")}
	defer runtime.KeepAlive(k.alive) // or its finalizer would release the lock
	k.watchRequests()
	if k.record, err = k.dir.Record(); err != nil {
		return err
	}
	if k.journal, err = journal.Create(k.dir.KeeperJournal()); err != nil {
		return err
	}
	if k.reaper, err = process.NewReaper(); err != nil {
		return err
	}
	if err := k.run(); err != nil {
		k.end(spec.Failed, &spec.Failure{Reason: spec.ReasonStart, ExitCode: 1, Message: fmt.Sprintf("the job could not start: %v", err)})
	}
	return nil
}

func (k *keeper) watchRequests() {
	var cancel, force context.CancelFunc
	k.cancelled, cancel = context.WithCancel(context.Background())
	k.forced, force = context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		if _, err := os.NewFile(lifelineFD, "lifeline").Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			cancel()
		}
	}()
	go func() {
		for range time.Tick(requestPeriod) {
			asked, forced := k.dir.CancelRequested()
			if asked || len(signals) > 0 {
				cancel()
			}
			if forced {
				force()
			}
		}
	}()
}

func (k *keeper) run() error {
	claims, err := k.awaitGPUs()
	if errors.Is(err, context.Canceled) {
		k.end(spec.Cancelled, nil)
		return nil
	} else if err != nil {
		return err
	}
	// The GPUs are ours until the last process that could use them is gone.
	defer release(claims)
	key, err := wire.NewKey()
	if err != nil {
		return err
	}
	if err := atomicfile.Publish(k.dir.Key(), key); err != nil {
		return err
	}
	defer os.Remove(k.dir.Key())
	sockets, err := socketFolder()
	if err != nil {
		return err
	}
	defer os.RemoveAll(sockets)
	defer k.reaper.Kill(process.All)
	if err := k.startAgents(sockets, claims); err != nil {
		return err
	}
	k.watchAgents()
	return nil
}

// socketFolder makes a private folder whose path leaves room in a socket's address.
func socketFolder() (string, error) {
	const longestParent = 60
	if parent := os.TempDir(); len(parent) <= longestParent && parent[0] == '/' {
		if dir, err := os.MkdirTemp(parent, "corral-"); err == nil {
			return dir, nil
		}
	}
	return os.MkdirTemp("/tmp", "corral-")
}

// watchAgents returns when every agent has exited, or is taken to be stuck.
func (k *keeper) watchAgents() {
	var grace time.Duration
	for _, role := range k.record.App.Roles {
		grace = max(grace, role.GracePeriod())
	}
	var stuck <-chan time.Time
	cancelled, forced := k.cancelled.Done(), k.forced.Done()
	for running := len(k.agents); running > 0; {
		select {
		case <-cancelled:
			cancelled, stuck = nil, time.After(grace+stuckAfter)
			k.end(spec.Cancelled, nil)
			k.instruct(agent.Instruction{Forward: &coordinator.Report{Cancel: true}})
		case <-forced:
			forced, grace, stuck = nil, 0, time.After(stuckAfter)
			k.instruct(agent.Instruction{Hurry: true})
		case gone := <-k.exits:
			running--
			if exit := gone.child.Wait(); exit.Code != 0 {
				k.mourn(gone, exit)
				stuck = time.After(grace + stuckAfter)
			}
		case <-stuck:
			return
		}
	}
}

// mourn kills what a dead agent has left, and has the others end the job.
func (k *keeper) mourn(gone *agentProcess, exit process.Exit) {
	failure := &spec.Failure{
		Reason: spec.ReasonNodeLost, Role: gone.id.Role, Replica: gone.id.Replica, Hostname: k.record.Request.Host,
		ExitCode: 1, Message: "was lost: its agent " + exit.String(),
	}
	if exit.Signal == 0 {
		failure.Log = k.dir.OwnLog()
	}
	k.end(spec.Failed, failure)
	k.instruct(agent.Instruction{Forward: &coordinator.Report{Lost: failure}})
	agents := map[int]bool{}
	for _, a := range k.agents {
		agents[a.child.PID] = !a.child.Exited()
	}
	k.reaper.Kill(func(info process.Info) bool { return !agents[info.Branch] })
}

// end records an ending. The first counts, and only if the coordinator records none.
func (k *keeper) end(state spec.State, failure *spec.Failure) {
	k.note(journal.Event{Kind: journal.Ended, State: state, Failure: failure})
}

func (k *keeper) note(event journal.Event) {
	event.Time = time.Now()
	if err := k.journal.Append(event); err != nil {
		log.Printf("write the keeper's journal: %v", err)
	}
}
