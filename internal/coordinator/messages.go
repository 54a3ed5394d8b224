package coordinator

import (
	"github.com/corral-ml/corral/internal/cause"
	"github.com/corral-ml/corral/spec"
)

// A ReplicaID names a replica, and so its agent.
type ReplicaID struct {
	Role    string
	Replica int
}

// A Report goes from an agent to the coordinator. One field is set.
type Report struct {
	// Join is an agent's first report. The replica is busy until its first Idle.
	Join *Join `json:",omitempty"`
	// Evidence is about one process of the replica's present attempt.
	Evidence *cause.Evidence `json:",omitempty"`
	// Idle says that the replica's processes are gone and it can start an attempt.
	Idle *Idle `json:",omitempty"`
	// Notice is a sentence for the user.
	Notice string `json:",omitempty"`
	// Abort fails the job, whatever retries it has left.
	Abort *spec.Failure `json:",omitempty"`
	// Cancel passes on the scheduler's request to stop the job.
	Cancel bool `json:",omitempty"`
	// Finish says that a pool has served its purpose.
	Finish bool `json:",omitempty"`
	// Lost says that a replica's agent is gone: the coordinator must not wait for it.
	Lost *spec.Failure `json:",omitempty"`
	// Ping comes from a client, in the place of Join.
	Ping bool `json:",omitempty"`
}

// Join introduces a replica.
type Join struct {
	ID ReplicaID
	Peer
	Hostname string
}

// A Peer is how the job's processes reach a replica.
type Peer struct {
	Address string
	Ports   map[string]int `json:",omitempty"`
}

// Idle carries what a replica offers for its next attempt.
type Idle struct {
	// StorePort is a fresh port for rank 0 to host the process group's store on.
	StorePort int
}

// An Order goes from the coordinator to an agent. One field is set.
type Order struct {
	Start *Start `json:",omitempty"`
	// Stop ends the replica's processes. The agent answers with Idle.
	Stop bool `json:",omitempty"`
	// Exit says that the job's ending is in the journal.
	Exit bool `json:",omitempty"`
	// Pong answers a Ping.
	Pong bool `json:",omitempty"`
}

// Start begins an attempt on an idle replica.
type Start struct {
	Attempt   int
	StorePort int
	// Peers holds every role's replicas, in order.
	Peers map[string][]Peer
}
