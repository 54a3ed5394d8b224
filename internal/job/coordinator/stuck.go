package coordinator

import (
	"fmt"
	"slices"

	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// lookAtPeers takes a rank's exception that is held up in a collective. Its peers may still be
// saving their work, so it fails the attempt only once they all wait too.
func (m *Machine) lookAtPeers(r *replica, e cause.Evidence) {
	looking := slices.ContainsFunc(m.surveys, func(s *survey) bool { return s.stuck != nil })
	if looking || !r.running() || m.ending != nil || m.incidentOf(r) != nil {
		return
	}
	s := m.survey(slices.DeleteFunc(m.within(watchOf(r)), func(peer *replica) bool { return !peer.running() }), false)
	s.stuck = &e
}

func (m *Machine) judgeStuck(s *survey, groups []spec.Stack) {
	failure := &s.stuck.Failure
	switch r := m.replicaOf(failure); {
	case !r.running() || r.attempt != failure.Attempt || m.ending != nil:
	case stacks.Deadlocked(groups):
		m.onEvidence(r, *s.stuck)
	default:
		m.notice(r, fmt.Sprintf("warning: %v, and is waiting for the other ranks before it exits", failure))
	}
}
