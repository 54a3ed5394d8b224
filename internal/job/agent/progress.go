package agent

import (
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/supervise/cause"
)

// suspendedFor is how long a rank stays suspended before the user is told. A tracer suspends one only for moments.
const suspendedFor = 5 * time.Second

// checkProgress tells the coordinator if the ranks have written or requested anything since the last check, and of
// ranks that cannot go on.
func (a *attempt) checkProgress() {
	requests := a.api.Requests()
	if requests != a.apiRequests || a.planner.Cache.Loading() || a.outputIsProgress() {
		a.apiRequests = requests
		a.idleOutput.noteProgress()
		a.reports.Send(coordinator.Report{Progress: true})
	}
	for _, k := range a.ranks {
		if k.isStuck() {
			a.reports.Send(coordinator.Report{Stuck: a.attribute(k, k.earlyEvidence())})
		}
		switch {
		case k.Exited() || !process.IsSuspended(k.PID):
			k.lastAwake = time.Now()
		case time.Since(k.lastAwake) > suspendedFor:
			a.notify(fmt.Sprintf("warning: rank %d is stopped by a signal or a debugger; kill -CONT %d on %s wakes it",
				k.number, k.PID, a.hostname))
		}
	}
}

// isStuck reports whether the rank cannot raise its exception, because it waits for peers that may never come.
func (k *rank) isStuck() bool {
	p := k.python
	if p == nil || k.stopped || k.reported || p.raise != nil || !p.waiting || time.Since(p.entered) < stuckAfter {
		return false
	}
	return p.inFlight.Origin == cause.Fatal && !p.inFlight.Kind().Symptom()
}
