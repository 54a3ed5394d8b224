package coordinator

import (
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/spec"
)

// A ReplicaID names a replica, and so its agent.
type ReplicaID struct {
	Role    string
	Replica int
}

// failure returns a failure of the whole replica, with exit code 1.
func (id ReplicaID) failure(reason spec.Reason, message string) spec.Failure {
	return spec.Failure{Reason: reason, Role: id.Role, Replica: id.Replica, ExitCode: 1, Message: message}
}

// A Report goes from an agent to the coordinator. One field is set.
type Report struct {
	// Join is an agent's first report. The replica is busy until its first Idle.
	Join *Join `json:",omitempty"`
	// Evidence is about one process of the replica's present attempt.
	Evidence *cause.Evidence `json:",omitempty"`
	// Stuck is the exception of a rank that waits in a collective before it raises it.
	Stuck *cause.Evidence `json:",omitempty"`
	// Idle says that the replica's processes are gone and it can start an attempt.
	Idle *Idle `json:",omitempty"`
	// Notice is a sentence for the user.
	Notice string `json:",omitempty"`
	// Gap says that the Notice warns of lost output.
	Gap bool `json:",omitempty"`
	// Abort ends this life of the job, whatever retries it has left. For a pre-emption, its Signal is what warns the ranks.
	Abort *spec.Failure `json:",omitempty"`
	// Cancel passes on the scheduler's request to stop the job.
	Cancel bool `json:",omitempty"`
	// Finish says that a pool has served its purpose.
	Finish bool `json:",omitempty"`
	// Lost says that a replica's agent is gone: the coordinator must not wait for it.
	Lost *spec.Failure `json:",omitempty"`
	// Progress says that the replica's processes have written or reported something.
	Progress bool `json:",omitempty"`
	// Resumes says that the job has shown that it goes on from where it was stopped.
	Resumes bool `json:",omitempty"`
	// Saved says that a process of the replica has saved the job's work.
	Saved *Save `json:",omitempty"`
	// Wrote is the digest of a result that is no save, but can show that the job gets further.
	Wrote uint32 `json:",omitempty"`
	// StackDump answers the order for one.
	Dump *StackDump `json:"StackDump,omitempty"`
	// Call is for the hub.
	Call *ranksync.Call `json:",omitempty"`

	// A client sends one of these, or Abort, or StackDump to ask for one, in the place of Join.
	Ping bool `json:",omitempty"`
	// TimeLimit says that the scheduler's time limit is near.
	TimeLimit bool `json:",omitempty"`
	// Signal names one for every rank.
	Signal string `json:",omitempty"`
}

// A Save is one saving of the job's work. Later attempts get the latest Note of each Key that is not empty.
type Save struct {
	Key  string `json:",omitempty"`
	Note string `json:",omitempty"`
	// File is for messages. Digest, unless zero, is the same for two saves only if the second got no further.
	File   string `json:",omitempty"`
	Digest uint32 `json:",omitempty"`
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

// An Order goes from the coordinator to an agent. One field is set, apart from Warning.
type Order struct {
	Start *Start `json:",omitempty"`
	// Stop ends the replica's processes. The agent answers with Idle.
	Stop bool `json:",omitempty"`
	// Warning goes with a Stop that no failure has caused, so that the ranks can save their work. It names their signal.
	Warning string `json:",omitempty"`
	// StackDump asks for the ranks' stacks, or gives a client them all.
	Dump *StackDump `json:"StackDump,omitempty"`
	// Signal is for the ranks.
	Signal string `json:",omitempty"`
	// Answer is the hub's.
	Answer *ranksync.Answer `json:",omitempty"`
	// Exit says that the job's ending is in the journal.
	Exit bool `json:",omitempty"`
	// Pong answers a client that has asked for no more.
	Pong bool `json:",omitempty"`
}

// Start begins an attempt on an idle replica.
type Start struct {
	Attempt   int
	StorePort int
	// Saved says that the replica has something of this job's to resume from.
	Saved bool `json:",omitempty"`
	// Notes holds what the replica's role noted with its latest saves, by key.
	Notes map[string]string `json:",omitempty"`
	// Packed is how the Membership travels.
	Packed     []byte
	Membership `json:"-"`
}

// A StackDump is a look at ranks' stacks.
type StackDump struct {
	ID         int
	AllThreads bool         `json:",omitempty"`
	Stacks     []spec.Stack `json:",omitempty"`
}
