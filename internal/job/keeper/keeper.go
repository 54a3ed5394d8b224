// Package keeper is the process that stands above a job's agents. It starts them
// and outlives them, and it and they each clean up after the other's death. A
// local job has one keeper for all its replicas, and a cluster's job one for each.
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

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// LocalMode is the first argument of a local job's keeper.
const LocalMode = "_keeper"

const (
	// requestPeriod is how often a keeper looks for a request to cancel, on a disk of its own.
	requestPeriod = 50 * time.Millisecond
	// stuckAfter is how long replicas have to stop, beyond their grace periods.
	stuckAfter = 5 * time.Second
	// loopback keeps a local job's own traffic off the network.
	loopback = "127.0.0.1"
)

func init() {
	reexec.Register(LocalMode, func(args []string) error {
		return Serve(args, func(k *Keeper, life int) error {
			team := &team{Keeper: k, host: loopback, bind: loopback + ":0", life: life, locks: []*os.File{k.alive}}
			return team.run(AllTasks(k.Record.App))
		})
	})
}

// A Keeper is what a keeper process knows of its job.
type Keeper struct {
	Dir    jobdir.Dir
	Record jobdir.Record
	// Cancelled ends when the job is to stop, and Forced when it is to stop at once.
	Cancelled, Forced context.Context

	cancel  context.CancelFunc
	alive   *os.File
	journal *journal.Writer // nil on a node, since there are many
	gpus    *gpus
	reaper  *process.Reaper
	// loss is that of an elastic job's first replica, in this life.
	loss *spec.Failure
	// userSignals are for the ranks.
	userSignals chan os.Signal
}

// AllTasks lists app's replicas, role by role.
func AllTasks(app spec.App) (tasks []jobdir.Task) {
	for i, role := range app.Roles {
		for replica := range role.NumReplicas {
			tasks = append(tasks, jobdir.Task{Role: i, Replica: replica})
		}
	}
	return tasks
}

// Serve is the main function of a keeper that Launch started. Once it has the
// job's GPUs it calls run for each life, which returns when nothing of the job is left.
func Serve(args []string, run func(k *Keeper, life int) error) error {
	syscall.CloseOnExec(aliveFD)
	syscall.CloseOnExec(lifelineFD)
	signals := stopSignals()
	k, err := open(args, requestPeriod)
	if err != nil {
		return err
	}
	k.alive = os.NewFile(aliveFD, "alive")
	defer runtime.KeepAlive(k.alive) // or its finalizer would release the lock
	defer os.Remove(k.Dir.Key())
	go func() {
		if _, err := os.NewFile(lifelineFD, "lifeline").Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			return
		}
		k.cancel()
	}()
	go func() {
		<-signals
		k.cancel()
	}()
	if k.journal, err = journal.Create(k.Dir.KeeperJournal()); err != nil {
		return err
	}
	defer k.journal.Close()
	defer k.releaseGPUs() // only then is the last process that could use them gone
	err = k.awaitGPUs(k.Cancelled, Required(k.Record.App), k.noteWaitForGPUs)
	for life := 0; err == nil; life++ {
		k.loss = nil
		if err = run(k, life); k.Cancelled.Err() != nil || !k.Dir.ShouldRequeue(k.Record.App, life, k.Record.App.Elastic()) {
			break
		}
		// A script that pre-empts itself at once must not spin.
		if _, lasted := k.Dir.Ending(life); lasted < time.Second && life > 0 {
			time.Sleep(time.Second)
		}
	}
	if k.loss != nil {
		k.End(spec.Failed, k.loss)
	}
	if errors.Is(err, context.Canceled) {
		k.End(spec.Cancelled, nil)
	} else if err != nil {
		k.End(spec.Failed, &spec.Failure{Reason: spec.ReasonStart, ExitCode: 1, Message: fmt.Sprintf("the job could not start: %v", err)})
	}
	return nil
}

func stopSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	return signals
}

// open reads the job whose folder is the first argument, and starts looking for requests to cancel it.
func open(args []string, period time.Duration) (k *Keeper, err error) {
	if len(args) == 0 {
		return nil, errors.New("only Corral itself starts keepers")
	}
	k = &Keeper{Dir: jobdir.Dir(args[0]), gpus: &gpus{claims: map[jobdir.Task][]gpu.Claim{}}, userSignals: make(chan os.Signal, 2)}
	signal.Notify(k.userSignals, syscall.SIGUSR1, syscall.SIGUSR2)
	var force context.CancelFunc
	k.Cancelled, k.cancel = context.WithCancel(context.Background())
	k.Forced, force = context.WithCancel(context.Background())
	go func() {
		for ; ; time.Sleep(period) {
			asked, forced := k.Dir.CancelRequested()
			if asked {
				k.cancel()
			}
			if forced {
				force()
			}
		}
	}()
	k.Record, err = k.Dir.Record()
	return k, err
}

// Patience returns how long replicas may take to stop before they count as stuck.
func (k *Keeper) Patience() time.Duration {
	var grace time.Duration
	for _, role := range k.Record.App.Roles {
		if k.Forced.Err() == nil {
			grace = max(grace, role.GracePeriod())
		}
	}
	return grace + stuckAfter
}

// End records an ending. The first counts, and only if the coordinator records none.
func (k *Keeper) End(state spec.State, failure *spec.Failure) {
	k.note(journal.Event{Kind: journal.Ended, State: state, Failure: failure})
}

// Lost records, and returns, that a replica's supervisor has died.
func (k *Keeper) Lost(task jobdir.Task, how string) *spec.Failure {
	failure := &spec.Failure{
		Reason: spec.ReasonNodeLost, Role: k.Record.App.Roles[task.Role].Name, Replica: task.Replica,
		ExitCode: 1, Message: "was lost: " + how, Log: k.Dir.OwnLog(),
	}
	failure.Hostname, _ = os.Hostname()
	switch log.Print(failure); {
	case coordinator.Expendable(k.Record.App, task.Replica):
	case k.Record.App.Elastic():
		k.loss = failure
	default:
		k.End(spec.Failed, failure)
	}
	return failure
}

func (k *Keeper) note(event journal.Event) {
	if event.Time = time.Now(); k.journal == nil {
		return
	}
	if err := k.journal.Append(event); err != nil {
		log.Printf("write the keeper's journal: %v", err)
	}
}
