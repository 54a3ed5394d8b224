package keeper

import (
	"log"
	"slices"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/spec"
)

// wakePeriod is how long the first agent may stay stopped. A scheduler that suspends a job stops its keeper well within that.
const wakePeriod = time.Second

// keepAwake continues the first agent whenever a signal has stopped it, until it exits. That agent has the
// coordinator, so the job's timeouts would not fire without it. A job that has none may stay stopped.
func (t *team) keepAwake(a *agentProcess) {
	timed := func(role spec.Role) bool { return role.Timeout > 0 || role.HangTimeout > 0 }
	if a.task != (jobdir.Task{}) || !slices.ContainsFunc(t.Record.App.Roles, timed) {
		return
	}
	for was := false; ; {
		select {
		case <-a.child.Done():
			return
		case <-time.After(wakePeriod):
		}
		is := process.IsSuspended(a.child.PID)
		if is && was {
			log.Print("the first agent was stopped by a signal; continuing it, so that the job's timeouts hold")
			_ = syscall.Kill(a.child.PID, syscall.SIGCONT) // it may be gone already
		}
		was = is && !was
	}
}
