package coordinator

import (
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// Bad luck can pre-empt a job several times before its first save. After mostBriefStalls times in a row, each within
// briefIncarnation and with nothing saved, the job itself is the likelier cause.
const (
	mostBriefStalls  = 10
	briefIncarnation = 10 * time.Minute
)

const (
	notResumableHint = "raise -cfg time; or, to have it requeued, make it resume with train.get_checkpoint() or " +
		"--restart_args, or give --requeue if it resumes by itself"
	noRequeueHint = "raise -cfg time, or leave out --no_requeue"
	stalledHint   = "it saved nothing new in this run or the one before, so it was not requeued again; " +
		"raise -cfg time, or save more often, and check that it resumes"
)

// stalls counts the latest incarnations in a row that were interrupted before they had saved anything new, and how many
// of the latest of those were brief.
type stalls struct{ all, brief int }

func (s *stalls) add(ending *journal.Event, lasted time.Duration) {
	switch {
	case ending == nil || !ending.Stalled:
		*s = stalls{}
	case lasted < briefIncarnation:
		*s = stalls{s.all + 1, s.brief + 1}
	default:
		*s = stalls{s.all + 1, 0}
	}
}

// checkTimeLimit stops a resumable job once the scheduler's time limit is near. Any other job gets all of its time.
func (m *Machine) checkTimeLimit() {
	switch {
	case !m.limitNear || m.ending != nil:
	case m.saves.Resumable(m.app):
		m.fail(spec.Failure{
			Reason: spec.ReasonPreempted, Attempt: max(m.host().attempt, 0), ExitCode: timeoutCode, Signal: "SIGUSR1",
			Message: "Slurm has warned that the job's time limit is near",
		})
		m.stoppedForLimit = true
	default:
		m.noticeOnce(m.host(), "warning: the job's time limit is near. It has not shown that it resumes, "+
			"so it runs to the limit and is not requeued; "+notResumableHint)
	}
}

// decideRequeue records, in the ending of a job that has been pre-empted, whether it may come back.
func (m *Machine) decideRequeue(ending *journal.Event) {
	if workload.Of(m.app).OnDemand {
		return
	}
	ending.Stalled = !m.savedNewWork
	m.stalls.add(ending, m.now.Sub(m.incarnationStart))
	switch {
	case !m.saves.Resumable(m.app):
		ending.LimitHint = notResumableHint
	case !journal.Requeues(m.app):
		ending.LimitHint = noRequeueHint
	case m.stalls.all > 1:
		ending.LimitHint = stalledHint
	}
	switch failure := ending.Failure; {
	case m.stoppedForLimit && ending.LimitHint != "":
		failure.Reason, failure.Hint = spec.ReasonTimeout, ending.LimitHint
	case m.stalls.brief >= mostBriefStalls:
		ending.Final = true
		failure.Hint = fmt.Sprintf("it was stopped %d times in a row before it had saved anything new, "+
			"so it does not come back; find what sends it SIGTERM, or save more often", mostBriefStalls)
	}
}
