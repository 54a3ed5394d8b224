package coordinator

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

const (
	// longSilence is how long a role with no hang timeout may be silent before the user is warned.
	longSilence = 10 * time.Minute
	// keptStacks bounds a hang's record, which must fit in a ConfigMap.
	keptStacks  = 12
	timeoutCode = 124 // as timeout(1)
)

// ProgressInterval returns how often the agents of a role say that its processes have made progress.
func ProgressInterval(role spec.Role) time.Duration {
	const shortest, longest = 10 * time.Millisecond, 2 * time.Second
	if role.HangTimeout == 0 {
		return longest
	}
	return min(max(time.Duration(role.HangTimeout)/10, shortest), longest)
}

// hangScope returns the replicas that hang or make progress together with r: its role, unless it restarts alone.
func hangScope(r *replica) scope {
	if s := restartScope(r); s != wholeJob {
		return s
	}
	return scope{r.ID.Role, everyReplica}
}

// onProgress postpones r's hang deadline. Services and pools have none, since they may well be idle.
func (m *Machine) onProgress(r *replica) {
	limit := time.Duration(r.role.HangTimeout)
	if limit == 0 {
		limit = longSilence
	}
	if !r.role.Service && !workload.Of(m.app).OnDemand {
		m.hangDeadlines[hangScope(r)] = m.now.Add(limit + ProgressInterval(*r.role))
	}
}

func (r *replica) running() bool { return r.phase == busy && r.hasRanks }

func (m *Machine) checkHangs() {
	for s, limit := range m.hangDeadlines {
		if m.now.Before(limit) {
			continue
		}
		delete(m.hangDeadlines, s)
		running := slices.DeleteFunc(m.within(s), func(r *replica) bool { return !r.running() })
		switch {
		case len(running) == 0 || m.ending != nil:
		case running[0].role.HangTimeout > 0:
			m.requestDump(running, true).hung = running[0]
		default:
			m.announce("warning: %s has written and reported nothing for %s; corral stacks shows where its ranks are, "+
				"and --hang_timeout would restart it", s, units.FormatDuration(longSilence))
		}
	}
}

// declareHang fails the attempt whose stacks have been dumped, unless it has made progress or ended meanwhile.
func (m *Machine) declareHang(d *pendingDump, groups []spec.Stack) {
	r := d.hung
	_, revived := m.hangDeadlines[hangScope(r)]
	running := slices.ContainsFunc(m.within(hangScope(r)), (*replica).running)
	if revived || !running || m.incidentOf(r) != nil || r.attempt != d.attempt {
		return
	}
	if len(groups) == 0 { // the ranks have yet to start
		m.onProgress(r)
		return
	}
	// Imports are silent and can outlast the timeout. They count as a hang only once the stacks stop changing.
	where := fmt.Sprint(d.attempt, groups)
	if stacks.Importing(groups) && where != r.lastImport && m.now.Sub(r.started) < longSilence {
		r.lastImport = where
		m.onProgress(r)
		return
	}
	limit, first := time.Duration(r.role.HangTimeout), groups[0]
	f := spec.Failure{
		Reason: spec.ReasonHang, Role: r.ID.Role, Attempt: d.attempt, ExitCode: timeoutCode,
		Location: stacks.Location(first), Stacks: groups[:min(len(groups), keptStacks)],
		Message: fmt.Sprintf("hung: there was no progress for %s", limit),
	}
	switch {
	case first.Suspect == stacks.CannotRun:
		f.Message = fmt.Sprintf("is %s, and there was no progress for %s", first.Note, limit)
	case first.Suspect != "":
		f.Message += "; " + first.Suspect
	case len(d.samples) > 1:
		f.Message += ", and no rank stands out"
	}
	if first.Suspect != "" || len(d.samples) == 1 {
		f.Rank = &first.Ranks[0]
		for _, other := range m.within(hangScope(r)) {
			if other.firstRank <= *f.Rank {
				r = other
			}
		}
	}
	f.Replica, f.Hostname = r.ID.Replica, r.Hostname
	m.onEvidence(r, cause.Evidence{Kind: cause.Hung, Failure: f})
}
