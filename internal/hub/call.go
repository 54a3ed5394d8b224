package hub

import (
	"encoding/json"

	"github.com/corral-ml/corral/internal/checkpoint"
)

// A Team is the ranks that restart together, in one attempt.
type Team struct {
	Role int
	// Run is the path or URL of its checkpoints. It tells teams apart.
	Run                      string
	Attempt, Ranks, Replicas int
}

// A Call goes from an agent to the hub. One field after Rank is set.
type Call struct {
	ID   int
	Team Team
	Rank int

	// Claim asks for the Token that shows the storage to be shared.
	Claim bool `json:",omitempty"`
	// Checkpoint asks for the Manifest that the rank should load.
	Checkpoint bool `json:",omitempty"`
	// Offer announces a rank's part of a checkpoint, and is answered with a Name and Copies.
	Offer *Offer `json:",omitempty"`
	// Stored says that those copies are made.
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
	Folder  string
	Names   []string
	Metrics json.RawMessage
	// Sharded says whether the other ranks give parts too. Nil leaves that to be found out.
	Sharded *bool
	// Clock counts the collectives and meetings that the rank has been through.
	Clock int
}

// Stored lists the files of an offer.
type Stored struct {
	Name  string
	Files []checkpoint.File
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
