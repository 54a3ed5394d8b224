package coordinator

import (
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// causeWait is how long the process that broke a collective has to show itself.
const causeWait = time.Second

// An incident lasts from a scope's first failure until all its processes are gone. Open incidents never overlap, since
// an incident of the whole job absorbs the others.
type incident struct {
	scope    scope
	evidence cause.Case
	// indexOf finds a rank's evidence quickly among that of thousands.
	indexOf map[rankID]int
	opened  time.Time
	stopAt  time.Time
	// exhausted says that a narrower scope ran out of retries.
	exhausted bool
	// resizing says that an elastic group restarts to add replicas or, if loss is set, because it has lost one.
	resizing bool
	loss     *spec.Failure
	warning  string
}

type rankID struct {
	role string
	rank int
}

func (open *incident) add(e cause.Evidence) {
	if rank := e.Failure.Rank; rank != nil {
		whose := rankID{e.Failure.Role, *rank}
		if i, known := open.indexOf[whose]; known {
			open.evidence[i].Update(e)
			return
		}
		open.indexOf[whose] = len(open.evidence)
	}
	open.evidence = append(open.evidence, e)
}

// hasOwnCause reports whether a process has failed in a way that the loss of a machine would not explain.
func (open *incident) hasOwnCause() bool {
	best, found := open.evidence.Best()
	return found && !best.Kind.Symptom() && best.Kind != cause.CleanExit && best.Failure.ExitCode != terminatedCode
}

func (m *Machine) openIncident(s scope) *incident {
	opened := &incident{scope: s, indexOf: map[rankID]int{}, opened: m.now, stopAt: m.now.Add(causeWait)}
	if s == wholeJob {
		for _, narrower := range m.incidents {
			for _, e := range narrower.evidence {
				opened.add(e)
			}
		}
		m.incidents = nil
		clear(m.pendingStarts)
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

func (m *Machine) closeIncident(open *incident) {
	m.incidents = slices.DeleteFunc(m.incidents, func(other *incident) bool { return other == open })
}

// incidentOf returns the open incident whose scope includes r, or nil.
func (m *Machine) incidentOf(r *replica) *incident {
	for _, open := range m.incidents {
		if open.scope.includes(r) {
			return open
		}
	}
	return nil
}

// advanceIncidents stops the scope of each incident, and settles those whose processes are gone. While the evidence
// holds only symptoms, the stop waits up to causeWait for the real cause.
func (m *Machine) advanceIncidents() {
	for _, open := range slices.Clone(m.incidents) {
		best, _ := open.evidence.Best()
		inDoubt := best.Kind.Symptom() || best.Kind == cause.CleanExit || best.Origin == cause.Shared && best.Early
		if open.resizing || !inDoubt || !m.now.Before(open.stopAt) {
			m.stop(m.within(open.scope), open.warning)
		}
		if m.ending == nil && m.allIdle(open.scope) {
			m.restartOrFail(open)
		}
	}
}
