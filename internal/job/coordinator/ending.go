package coordinator

import (
	"cmp"
	"slices"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// conclude fixes the outcome, unless an earlier one or a failure that was not
// going to be retried stands. What the loss of a machine explains does not.
func (m *Machine) conclude(outcome journal.Event) {
	if m.ending != nil {
		return
	}
	stands := func(open *incident) bool {
		return m.outOfRetries(open) && (!outcome.Interrupts() || open.hasOwnCause())
	}
	if outcome.State != spec.Succeeded && slices.ContainsFunc(m.incidents, stands) {
		outcome = journal.Event{State: spec.Failed}
	}
	m.ending = &outcome
}

// fail concludes that the job ends with a failure.
func (m *Machine) fail(failure spec.Failure) {
	m.conclude(journal.Event{State: spec.Failed, Failure: &failure})
}

// windDown stops everything once the outcome is certain, then records it.
func (m *Machine) windDown() {
	if m.ending == nil {
		return
	}
	m.stop(m.replicas, m.lastWarning())
	if slices.ContainsFunc(m.replicas, func(r *replica) bool { return r.missing() || r.phase == busy || r.phase == stopping }) {
		return
	}
	preempted := m.ending.Failure != nil && m.ending.Failure.Reason == spec.ReasonPreempted
	if preempted && m.done() { // it finished within its grace period
		m.ending = &journal.Event{State: spec.Succeeded}
	}
	switch failure := m.ending.Failure; {
	case m.ending.State == spec.Succeeded:
		for _, r := range m.replicas {
			if !r.finished && r.phase != lost && !r.aside {
				m.record(r, spec.Succeeded) // a service that lasted as long as it was needed
			}
		}
	case preempted:
		m.decideRequeue(m.ending)
	case m.ending.State == spec.Failed && failure == nil:
		m.ending.Failure = m.incidents[0].evidence.Verdict()
	case failure != nil && failure.Reason == spec.ReasonTimeout && failure.Role != "":
		m.replicaOf(failure).showLastOutput(failure)
	}
	m.ending.Kind, m.ended = journal.Ended, true
	m.journal(*m.ending)
	for _, r := range m.replicas {
		m.order(r, Order{Exit: true})
	}
}

// showLastOutput adds to failure the output of the lowest rank that had not finished.
func (r *replica) showLastOutput(failure *spec.Failure) {
	for _, e := range r.evidence {
		if seen := e.Failure; e.Kind != cause.CleanExit && seen.Rank != nil && (failure.Rank == nil || *seen.Rank < *failure.Rank) {
			failure.Rank, failure.Output, failure.Log = seen.Rank, seen.Output, seen.Log
		}
	}
}

// lastWarning returns the signal with which the job's ending warns its ranks, or "" if their work is broken anyway.
func (m *Machine) lastWarning() string {
	switch failure := m.ending.Failure; {
	case m.ending.State != spec.Failed:
		return terminate
	case failure != nil && (failure.Reason == spec.ReasonPreempted || failure.Reason == spec.ReasonTimeout):
		return cmp.Or(failure.Signal, terminate)
	}
	return ""
}
