package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/training/rankapi"
	"github.com/corral-ml/corral/spec"
)

// A run is one attempt of the replica.
type run struct {
	*agent
	number      int
	ranks       []*rank
	kernelKills int
	finalising  sync.Map // of process ids
	over        chan struct{}
	lagged      time.Time // when an exit last waited for preemptionLag
	desk        *rankapi.Server
	requests    int64 // of the desk, as of the last pulse
	background  background
	pythons     map[int]*python // by process id
	finished    int             // ranks

	// These are set once it is being stopped.
	warned            []process.Info
	stopped, deadline time.Time
	// warning is empty if the ranks' work is broken, so that there is nothing to wait for.
	warning warning
}

type rank struct {
	number int
	child  *process.Child
	output *logs.Capture
	// raise is what it has reported, and printed what its stderr showed when it was signalled.
	raise, printed *cause.Raise
	// python is the process that has last told of an exception or a signal.
	python *python
	// deaf says that a warning has passed it by, and heeded that a handler has acted on one.
	deaf, heeded bool
	// stage is how far it has got with exiting unprompted, or empty.
	stage string
	// exitCPU is its CPU time when it was last seen to get on with finalising, which spares it until busyUntil.
	exitCPU   time.Duration
	busyUntil time.Time
	// stopped says that we have signalled it, and judged that its last evidence has been sent.
	stopped, judged bool
	lastAwake       time.Time
}

// attempt starts the replica's ranks, and returns when they and all that they
// started are gone. Ending ctx stops them.
func (a *agent) attempt(ctx context.Context, start coordinator.Start) {
	if a.site != nil {
		a.servePool(ctx)
		return
	}
	r := &run{agent: a, number: start.Attempt, kernelKills: memory.KernelKills(), over: make(chan struct{})}
	r.pythons, r.background = map[int]*python{}, background{written: a.recorder.Written(), looked: time.Now()}
	defer close(r.over)
	err := start.Unpack()
	if err == nil {
		r.desk, err = a.openDesk(start)
	}
	if err != nil {
		a.abortStart(err)
		return
	}
	defer r.closeDesk(ctx)
	if a.role.Checkpoints.Storage != "" || a.role.Checkpoints.Name != "" {
		if err := r.desk.CheckStorage(ctx); err != nil && ctx.Err() == nil {
			a.abortStart(fmt.Errorf("%v", err)) //nolint:errorlint // it is not the program that is missing
			return
		}
	}
	if a.starter.Prepare(ctx, start.Attempt); ctx.Err() != nil {
		return
	}
	workers, err := a.workers(start)
	defer func() {
		for _, worker := range workers {
			worker.Output.Close()
		}
	}()
	a.saves.Begin(time.Now())
	var children []*process.Child
	if err == nil {
		children, err = a.starter.Start(workers)
	}
	if err != nil {
		a.abortStart(err)
	}
	for i, child := range children {
		r.ranks = append(r.ranks, &rank{number: a.rankOf(start, i), child: child, output: workers[i].Output, lastAwake: time.Now()})
	}
	a.current.Store(r)
	defer a.current.Store(nil)
	stopMeasuring := r.measure()
	if a.savesMatter() {
		go r.reviewSaves()
	}
	r.supervise(ctx)
	stopMeasuring()
	r.sweepAndListen()
	// Other replicas may yet fail, but a job of one that has finished needs no more.
	finished := r.finished == a.App.Processes()
	if !finished && (a.savesMatter() && !start.Saved || r.warning != "" || a.toldToLeave.Load()) {
		a.saves.Review()
	}
}

// sweepAndListen ends what the ranks have left. A wrapper's child may still be saving, and tell of it.
func (r *run) sweepAndListen() {
	r.stopped = cmp.Or(r.stopped, time.Now()) // the sweep's own SIGTERM is no pre-emption
	swept := make(chan struct{})
	go func() {
		r.sweep(r.owns, r.warned, r.deadline)
		close(swept)
	}()
	for {
		select {
		case <-r.inbox.ready:
			r.readInbox()
		case <-swept:
			r.readInbox()
			return
		}
	}
}

// closeDesk lets uploads finish, within the grace period if the attempt is stopped.
func (r *run) closeDesk(ctx context.Context) {
	uploading, giveUp := context.WithCancel(r.parent.hurried)
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(time.Until(cmp.Or(r.deadline, time.Now().Add(r.role.GracePeriod()))), giveUp)
	})()
	err := r.desk.Close(uploading)
	if err != nil && ctx.Err() == nil {
		failure := r.failure(spec.ReasonError, 1, "finished, but "+err.Error())
		failure.Attempt = r.number
		r.reports.Send(coordinator.Report{Evidence: &cause.Evidence{Kind: cause.Exception, Failure: *failure}})
	} else if err != nil {
		r.notify("warning: " + err.Error())
	}
}

func (a *agent) workers(start coordinator.Start) (workers []warm.Worker, err error) {
	for localRank := range a.role.ProcessesPerReplica() {
		worker := warm.Worker{Env: a.workerEnv(start, localRank)}
		if start.Attempt > 0 && start.Saved {
			worker.Args = a.role.RestartArgs
		}
		if worker.Output, err = a.recorder.Capture(start.Attempt, a.rankOf(start, localRank)); err != nil {
			break
		}
		workers = append(workers, worker)
	}
	return workers, err
}

// owns selects the attempt's processes: all but the templates and the set-up's daemons.
func (r *run) owns(info process.Info) bool {
	return r.rankWith(info.Branch) != nil || !r.starter.Owns(info.Session) && !r.daemons[info.Session] && !r.daemons[info.Branch]
}

func (r *run) rankWith(pid int) *rank {
	if i := slices.IndexFunc(r.ranks, func(k *rank) bool { return k.child.PID == pid }); i >= 0 {
		return r.ranks[i]
	}
	return nil
}

// supervise reports on the ranks until all have exited.
func (r *run) supervise(ctx context.Context) {
	exits := make(chan *rank, len(r.ranks))
	for _, k := range r.ranks {
		go func() {
			k.child.Wait()
			exits <- k
		}()
	}
	excesses, stopWatching := r.watchMemory(func(pid int) bool {
		// A forked interpreter copies the template's pages as it takes them apart.
		_, exempt := r.finalising.Load(pid)
		return exempt
	})
	defer stopWatching()
	stop, pulse := ctx.Done(), time.NewTicker(coordinator.ProgressInterval(r.role))
	defer pulse.Stop()
	var overdue <-chan struct{}
	var warnAgain <-chan time.Time
	for running := len(r.ranks); running > 0; {
		select {
		case k := <-exits:
			running--
			r.readInbox()
			r.judge(k)
		case <-r.inbox.ready:
			r.readInbox()
		case over := <-excesses:
			r.enforce(over)
		case <-pulse.C:
			r.pulse()
		case <-stop:
			r.stopped = time.Now()
			r.deadline = r.stopped.Add(r.role.GracePeriod())
			if errors.As(context.Cause(ctx), &r.warning) {
				r.askToStop()
			} else if r.role.MaxRetries > 0 {
				r.starter.Expect(len(r.ranks))
			}
			warnAgain = r.warn()
			grace, cancel := context.WithDeadline(r.parent.hurried, r.deadline)
			defer cancel()
			stop, overdue = nil, grace.Done()
		case <-warnAgain:
			warnAgain = r.warn()
		case <-overdue:
			overdue = nil
			r.kill()
		}
	}
}
