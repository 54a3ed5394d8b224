package ranksync

import (
	"encoding/json"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

// A Group is the ranks that restart together, in one attempt.
type Group struct {
	Role int
	// Run is the path or URL of its checkpoints. It tells teams apart.
	Run                      string
	Attempt, Ranks, Replicas int
}

// A Call goes from an agent to the hub. One field after Progress is set, or none.
type Call struct {
	ID    int
	Group Group `json:"Team"`
	Rank  int
	// Progress is that of Rank, and of any ranks after it.
	Progress []Progress `json:",omitempty"`

	// Survey is the round that Progress answers. It waits for a later one, and gets its number as the Count.
	Survey *int `json:",omitempty"`
	// Claim asks for the Token that shows the storage to be shared.
	Claim bool `json:",omitempty"`
	// Checkpoint asks for the Manifest that the rank should load.
	Checkpoint bool `json:",omitempty"`
	// Offer announces a rank's part of a checkpoint, and is answered with a Name and Copies.
	Offer *Offer `json:",omitempty"`
	// Stored says that those copies are made. Any Copies in its answer are for the rank's own folder in the
	// checkpoint, and a second Stored, with no Files, follows them.
	Stored *Stored `json:",omitempty"`
	// Meet waits for every rank, and is answered with the Data that one of them brought.
	Meet *Meeting `json:",omitempty"`
	// Finished says that the rank has exited with code 0, and Stopped that it has done so in any way after a warning.
	Finished, Stopped bool `json:",omitempty"`
	// Agree waits for every replica that is still running, and is answered with the greatest Count.
	Agree *int `json:",omitempty"`
	// Close is a replica's last call of an attempt.
	Close bool `json:",omitempty"`
}

// An Offer is what a rank has given to report.
type Offer struct {
	// Folder and its Inode show which ranks gave the same one.
	Folder  string
	Inode   uint64
	Names   []string
	Metrics json.RawMessage
	// Sharded says whether the other ranks give parts too. Nil leaves that to be found out.
	Sharded *bool
	// At is the rank's progress, with this report's row. Detached says that another thread is doing the
	// training, so that At may be later than the files.
	At       Progress
	Detached bool `json:",omitempty"`
	// Refused says that the report has failed. It stands in for the part, so that later ones pair rightly.
	Refused bool `json:",omitempty"`
}

// Stored lists the files of an offer, or says that storing them has Failed.
type Stored struct {
	Name   string
	Files  []checkpoint.Sum
	Failed bool `json:",omitempty"`
}

// A Meeting is a barrier or a broadcast. Kind must be the same on every rank.
type Meeting struct {
	Kind string
	Data []byte
}

// An Answer is for the call with its ID.
type Answer struct {
	ID    int
	Error string `json:",omitempty"`

	// Committed says that the attempt has committed a checkpoint that no earlier answer told of.
	Committed bool `json:",omitempty"`

	Token    string               `json:",omitempty"`
	Manifest *checkpoint.Manifest `json:",omitempty"`
	Name     string               `json:",omitempty"`
	Copies   []checkpoint.Copy    `json:",omitempty"`
	Data     []byte               `json:",omitempty"`
	Count    int                  `json:",omitempty"`
}
