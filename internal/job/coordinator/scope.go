package coordinator

import (
	"fmt"
	"slices"
)

// A scope is the replicas that restart together: one, a role's, or the job's.
type scope ReplicaID

const everyReplica = -1

var wholeJob = scope{Replica: everyReplica}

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

// within returns the replicas of a scope, in a slice of its own.
func (m *Machine) within(s scope) []*replica {
	return slices.DeleteFunc(slices.Clone(m.replicas), func(r *replica) bool { return !s.holds(r) })
}

// quiet reports whether no process of the scope is running, or may yet be.
func (m *Machine) quiet(s scope) bool {
	return !slices.ContainsFunc(m.replicas, func(r *replica) bool { return s.holds(r) && r.phase < idle })
}
