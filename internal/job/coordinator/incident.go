package coordinator

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

const (
	// causeWait is how long the process that broke a collective has to show itself.
	causeWait = time.Second
	// An attempt shorter than briefAttempt, with no checkpoint, did no real work. From the second such
	// failure in a row, restarts wait for firstBackoff, doubling to longestBackoff.
	briefAttempt   = 5 * time.Second
	firstBackoff   = 500 * time.Millisecond
	longestBackoff = 30 * time.Second
)

// Unlimited is a number of retries that is never reached.
const Unlimited = math.MaxInt32

// A scope is the replicas that restart together: one, a role's, or the job's.
type scope ReplicaID

const everyReplica = -1

var wholeJob = scope{Replica: everyReplica}

func scopeOf(r *replica) scope {
	switch policy := r.role.RetryPolicy; {
	case r.elastic:
	case policy == spec.RetryReplica && (r.role.Procs == 0 || r.role.NumReplicas == 1):
		return scope(r.ID)
	case policy == spec.RetryReplica || policy == spec.RetryRole:
		return scope{r.ID.Role, everyReplica}
	}
	return wholeJob
}

func (s scope) holds(r *replica) bool {
	return !r.aside && (s == wholeJob || s.Role == r.ID.Role && (s.Replica == everyReplica || s.Replica == r.ID.Replica))
}

func (s scope) String() string {
	switch {
	case s == wholeJob:
		return "the job"
	case s.Replica == everyReplica:
		return "role " + s.Role
	}
	return fmt.Sprintf("%s/%d", s.Role, s.Replica)
}

// history counts a scope's restarts, and its brief attempts in a row.
type history struct{ restarts, brief int }

// An incident lasts from a scope's first failure until all its processes are
// gone. Open incidents never overlap: one of the whole job takes the others in.
type incident struct {
	scope    scope
	evidence cause.Case
	// places finds a rank's evidence among that of thousands.
	places map[process]int
	opened time.Time
	stopAt time.Time
	// exhausted says that a narrower scope ran out of retries.
	exhausted bool
	// resizing says that an elastic group restarts for more replicas, or for the one in loss.
	resizing bool
	loss     *spec.Failure
	warning  string
}

type process struct {
	role string
	rank int
}

func (open *incident) add(e cause.Evidence) {
	if rank := e.Failure.Rank; rank != nil {
		whose := process{e.Failure.Role, *rank}
		if i, known := open.places[whose]; known {
			open.evidence[i].Update(e)
			return
		}
		open.places[whose] = len(open.evidence)
	}
	open.evidence = append(open.evidence, e)
}

// hasOwnCause reports whether something failed that a machine's going would not explain.
func (open *incident) hasOwnCause() bool {
	best, found := open.evidence.Best()
	return found && !best.Kind.Symptom() && best.Kind != cause.CleanExit && best.Failure.ExitCode != terminatedCode
}

// free reports whether the restart uses no retry.
func (open *incident) free() bool { return open.resizing && !open.hasOwnCause() }

func (m *Machine) hear(r *replica, e cause.Evidence) {
	r.evidence = r.evidence.Add(e)
	i := slices.IndexFunc(m.incidents, func(open *incident) bool { return open.scope.holds(r) })
	if i < 0 && (!e.Kind.Fails() || m.ending != nil) {
		return
	}
	var open *incident
	if i >= 0 {
		open = m.incidents[i]
	}
	if s := scopeOf(r); e.Kind.Fails() && m.ending == nil {
		exhausted := s != wholeJob && m.historyOf(s).restarts >= r.role.MaxRetries
		if exhausted {
			s = wholeJob
		}
		if open == nil || s == wholeJob && open.scope != wholeJob {
			open = m.open(s)
		}
		open.exhausted = open.exhausted || exhausted
	}
	open.add(e)
}

func (m *Machine) open(s scope) *incident {
	opened := &incident{scope: s, places: map[process]int{}, opened: m.now, stopAt: m.now.Add(causeWait)}
	if s == wholeJob {
		for _, narrower := range m.incidents {
			for _, e := range narrower.evidence {
				opened.add(e)
			}
		}
		m.incidents = nil
		clear(m.starts)
	}
	for _, r := range m.within(s) {
		for _, e := range r.evidence {
			if e.Kind == cause.CleanExit {
				opened.add(e)
			}
		}
	}
	m.incidents = append(m.incidents, opened)
	return opened
}

func (m *Machine) historyOf(s scope) *history {
	if m.history[s] == nil {
		m.history[s] = &history{}
	}
	return m.history[s]
}

// budget returns how many restarts the incident's scope may have: the limit of
// the role most to blame, among those whose policy restarts that scope.
func (m *Machine) budget(open *incident) int {
	replicaOf := func(e cause.Evidence) *replica { return m.byID[ReplicaID{e.Failure.Role, e.Failure.Replica}] }
	blamed, found := slices.DeleteFunc(slices.Clone(open.evidence), func(e cause.Evidence) bool {
		return scopeOf(replicaOf(e)) != open.scope
	}).Best()
	if !found || open.exhausted {
		return 0
	}
	return replicaOf(blamed).role.MaxRetries
}

// fatal reports whether the incident ends the job. Only one of the whole job can.
func (m *Machine) fatal(open *incident) bool {
	return !open.free() && m.historyOf(open.scope).restarts >= m.budget(open)
}

func (m *Machine) pursueIncidents() {
	for _, open := range slices.Clone(m.incidents) {
		best, _ := open.evidence.Best()
		inDoubt := best.Kind.Symptom() || best.Kind == cause.CleanExit || best.Origin == cause.Shared && best.Early
		if open.resizing || !inDoubt || !m.now.Before(open.stopAt) {
			m.stop(m.within(open.scope), open.warning)
		}
		switch {
		case m.ending != nil || !m.quiet(open.scope):
		case m.fatal(open):
			m.conclude(journal.Event{State: spec.Failed})
		default:
			m.restart(open)
		}
	}
}

func (m *Machine) restart(open *incident) {
	m.incidents = slices.DeleteFunc(m.incidents, func(other *incident) bool { return other == open })
	var delay time.Duration
	if open.free() {
		m.resize(open)
	} else {
		delay = m.retry(open)
	}
	m.remind()
	for _, r := range m.within(open.scope) {
		r.finished = false
		if delay > 0 {
			m.record(r, spec.Pending)
		}
	}
	m.starts[open.scope] = m.now.Add(delay)
	clear(m.noticed)
}

// retry charges a restart to the incident's scope, and returns how long it is to wait.
func (m *Machine) retry(open *incident) (delay time.Duration) {
	failure, past := open.evidence.Verdict(), m.historyOf(open.scope)
	past.restarts++
	saved := slices.ContainsFunc(m.within(open.scope), func(r *replica) bool { return r.saved })
	if past.brief++; saved || open.opened.Sub(m.byID[ReplicaID{failure.Role, failure.Replica}].started) >= briefAttempt {
		past.brief = 0
	}
	outOf := fmt.Sprint(" of ", m.budget(open))
	if m.budget(open) >= Unlimited {
		outOf = ""
	}
	text := fmt.Sprintf("%v; restarting %s (retry %d%s)", failure, open.scope, past.restarts, outOf)
	if past.brief > 1 {
		delay = min(firstBackoff<<min(past.brief-2, 16), longestBackoff)
		text += " in " + delay.String()
	}
	m.journal(journal.Event{Kind: journal.Restarted, Role: open.scope.Role, Replica: open.scope.Replica, Failure: failure, Text: text})
	return delay
}
