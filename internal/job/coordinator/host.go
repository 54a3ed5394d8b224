package coordinator

// HostReplica is the replica whose agent runs the coordinator, within the job's first role. The coordinator cannot
// move, so this replica is always a member of an elastic group, and the job cannot go on without it.
const HostReplica = 0

// HostedBy reports whether the agent of a replica, given by its indexes in the job, runs the coordinator.
func HostedBy(role, replica int) bool { return role == 0 && replica == HostReplica }

// host returns the coordinator's replica. It stands for the job in what concerns no replica in particular.
func (m *Machine) host() *replica { return m.replicas[HostReplica] }
