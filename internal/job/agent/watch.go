package agent

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/spec"
)

const (
	// suspendedFor is how long a rank stays stopped before the user is told. A tracer stops one only for moments.
	suspendedFor = 5 * time.Second
	// echoPeriod is within how long one signal may come by several ways, as when Slurm sends it to a whole step.
	echoPeriod = 200 * time.Millisecond
)

// pulse tells the coordinator if the ranks have written or asked anything since the last one.
func (r *run) pulse() {
	requests := r.desk.Requests()
	if requests != r.requests || r.starter.Loading() || r.outputIsProgress() {
		r.requests = requests
		r.background.rest()
		r.reports.Send(coordinator.Report{Progress: true})
	}
	for _, k := range r.ranks {
		r.reportStuck(k)
		switch {
		case k.child.Exited() || !process.IsSuspended(k.child.PID):
			k.lastAwake = time.Now()
		case time.Since(k.lastAwake) > suspendedFor:
			r.notify(fmt.Sprintf("warning: rank %d is stopped by a signal or a debugger; kill -CONT %d on %s wakes it", k.number, k.child.PID, r.hostname))
		}
	}
}

// treeOf returns a rank's processes among all, each before its children.
func treeOf(k *rank, all []process.Info) []process.Info {
	return slices.DeleteFunc(slices.Clone(all), func(info process.Info) bool { return info.Branch != k.child.PID })
}

// survey answers for the attempt that is running, if one is.
func (a *agent) survey(survey coordinator.StackDump) {
	if r := a.current.Load(); r != nil {
		all := a.reaper.Descendants(process.All)
		for _, k := range r.ranks {
			stack := a.sampler.Sample(treeOf(k, all), survey.AllThreads)
			stack.Role, stack.Ranks, stack.Hosts = a.role.Name, []int{k.number}, []string{a.hostname}
			survey.Stacks = append(survey.Stacks, stack)
		}
	}
	a.reports.Send(coordinator.Report{Dump: &survey})
}

// helpers returns the processes that a Python process has started, such as a DataLoader's
// workers. They are that process's to end, and it could not go on without them.
func (a *agent) helpers(all []process.Info) map[int]bool {
	python, helpers := map[int]bool{}, map[int]bool{}
	for _, info := range all {
		helpers[info.PID] = helpers[info.Parent] || python[info.Parent]
		python[info.PID] = !helpers[info.PID] && a.sampler.IsPython(info.PID)
	}
	return helpers
}

// listeners returns the processes of a rank that have a handler for a signal, apart from helpers.
func (r *run) listeners(k *rank, all []process.Info, signal syscall.Signal) []process.Info {
	helpers := r.helpers(treeOf(k, all))
	return slices.DeleteFunc(treeOf(k, all), func(info process.Info) bool { return helpers[info.PID] || !process.Catches(info.PID, signal) })
}

// forward passes a user's signal to the ranks that handle it. It would kill the others.
func (a *agent) forward(name string) {
	r, signal := a.current.Load(), unix.SignalNum(name)
	if time.Since(a.forwarded[name]) < echoPeriod {
		return
	}
	if a.forwarded[name] = time.Now(); r == nil {
		return
	}
	all, heard := a.reaper.Descendants(process.All), false
	for _, k := range r.ranks {
		for _, info := range r.listeners(k, all, signal) {
			heard = syscall.Kill(info.PID, signal) == nil || heard
		}
	}
	if !heard {
		a.notify(fmt.Sprintf("%s was not passed on to ranks that have no handler for it", name))
	}
}

// preempted tells the coordinator that the replica is to leave its machine.
func (a *agent) preempted(signal syscall.Signal, who string) {
	exit := process.Exit{Code: 128 + int(signal), Signal: signal}
	failure := a.failure(spec.ReasonPreempted, exit.Code, fmt.Sprintf("was told to leave: %s received %s", who, exit.SignalName()))
	failure.Signal = exit.SignalName()
	a.reports.Send(coordinator.Report{Abort: failure})
}
