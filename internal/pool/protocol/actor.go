package protocol

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/store/workspace"
)

// WorkerMode is the first argument of a Go program that is to be an actor.
const WorkerMode = "_actor"

// An actor's process finds its node, and learns who it is, from these variables.
const (
	NodeVariable     = "CORRAL_POOL_SOCKET"
	InstanceVariable = "CORRAL_ACTOR_LIFE"
)

// ExitLimit is how long the exit handlers of an actor that is no longer wanted may take.
const ExitLimit = 30 * time.Second

// Amounts are resources by name: "CPU", "GPU", "memory" in bytes, and any others.
type Amounts map[string]float64

// The resources that every node has.
const (
	CPU    = "CPU"
	GPU    = "GPU"
	Memory = "memory"
)

// A Interface is what a caller needs to know of an actor.
type Interface struct {
	Class string `cbor:"class"`
	// Methods is empty if any name may be one.
	Methods []string `cbor:"methods,omitempty"`
	// Futures has Python's calls return futures.
	Futures bool `cbor:"futures,omitempty"`
	Go      bool `cbor:"go,omitempty"`
	// Retries is how often a call is sent again after a death, or -1 for no limit.
	Retries int `cbor:"retries,omitempty"`
}

// An Actor is how an actor is to be run.
type Actor struct {
	Interface Interface `cbor:"face"`
	Name      string    `cbor:"name,omitempty"`
	// Source is "module:Class" for a Python class that is not in the payload. For Go it is
	// the program, or empty for its creator's own.
	Source string `cbor:"source,omitempty"`
	// Imports are the packages that a Python class is known to use.
	Imports     []string `cbor:"imports,omitempty"`
	Resources   Amounts  `cbor:"resources,omitempty"`
	Reservation uint64   `cbor:"reservation,omitempty"`
	Bundle      int      `cbor:"bundle,omitempty"`
	MaxMemoryMB int      `cbor:"max_memory,omitempty"`
	// MaxRestarts is -1 for no limit.
	MaxRestarts int `cbor:"max_restarts,omitempty"`
	// MaxConcurrency is 0 for the language's default.
	MaxConcurrency int `cbor:"max_concurrency,omitempty"`
}

// A Instance is one process of an actor.
type Instance struct {
	// Number counts the pool's actors, and Attempt this one's restarts.
	Number, Attempt int
	Environment     uint64
	// GPUs are places in the node's list.
	GPUs []int
}

// A RunningCall is a call as its actor knows it. The zero value is the constructor.
type RunningCall struct {
	Caller uint64 `cbor:"caller,omitempty"`
	// Number rises with each call that its caller makes, to any actor.
	Number uint64 `cbor:"number,omitempty"`
}

// An Awaited is a call as its caller knows it. Number 0 is the constructor.
type Awaited struct {
	_             struct{} `cbor:",toarray"`
	Actor, Number uint64
}

// A Stall is a running call's wait for others.
type Stall struct {
	RunningCall
	Method string `cbor:"method,omitempty"`
	// The wait ends when all but Spare of On have.
	On    []Awaited `cbor:"on,omitempty"`
	Spare int       `cbor:"spare,omitempty"`
	// Slots is how many such waits keep the actor from beginning another call.
	Slots int `cbor:"slots,omitempty"`
	// Begun has the Number of the last call that it has begun, by caller.
	Begun map[uint64]uint64 `cbor:"begun,omitempty"`
}

// A Host is what a node offers. A driver's gateway offers nothing.
type Host struct {
	Hostname   string
	DriverOnly bool `cbor:"Gateway"`
	Replica    int
	// Address is where other nodes reach it, and Socket where its clients do.
	Address, Socket string
	Resources       Amounts
}

// An Environment is a driver's code and interpreter, as its actors get them.
type Environment struct {
	// Python is the interpreter's command, and Version the driver's, as in "3.12".
	Python  []string
	Version string
	Preload bool
	Env     map[string]string
	// Dir is the driver's working directory, and Path what its imports search beyond the interpreter's own.
	Dir  string
	Path []string
	// Project says where Code came from. InCopy has actors work in Code, not in Dir.
	Project *workspace.Listing
	InCopy  bool
	// Code, Pickler and Executable are absent where the nodes share the driver's files.
	Code, Pickler, Executable *Archive
	// Program is a Go driver's path, if it is neither an Executable nor the pool's own program.
	Program string
}

// An Archive is a tar file in an object.
type Archive struct {
	Digest string
	Object uint64
}

// A Fault is why a call or a request failed.
type Fault struct {
	Kind    FaultKind `cbor:"kind"`
	Message string    `cbor:"message"`
	// Reason is one of spec's, or "killed", for an actor that died.
	Reason string `cbor:"reason,omitempty"`
	// Type is the type of the error that the user's code raised or, for a death by a signal, a name such as SIGTERM.
	Type      string `cbor:"type,omitempty"`
	Traceback string `cbor:"traceback,omitempty"`
}

func (f *Fault) Error() string { return f.Message }

// ActorLabel names an actor in messages. The head starts the message of each death with it.
func ActorLabel(number int, class, name string) string {
	if name != "" {
		return fmt.Sprintf("actor %d (%s %q)", number, class, name)
	}
	return fmt.Sprintf("actor %d (%s)", number, class)
}

// Detail returns the message about an unnamed actor's death, without the ActorLabel at its start.
func (f *Fault) Detail() string {
	_, detail, _ := strings.Cut(f.Message, ") ")
	return cmp.Or(detail, f.Message)
}

// A FaultKind picks the error that a client reports.
type FaultKind string

// The kinds.
const (
	Raised      FaultKind = "raised"
	Dead        FaultKind = "died"
	Lost        FaultKind = "lost" // an object
	Unencodable FaultKind = "unencodable"
	Deadlock    FaultKind = "deadlock"
	Invalid     FaultKind = "invalid"
	NoRoom      FaultKind = "no_room"
	Unavailable FaultKind = "unavailable" // the pool, or its interpreter
)

// Killed is the reason of a death that was asked for.
const Killed = "killed"

// Faultf returns a fault with a formatted message.
func Faultf(kind FaultKind, format string, args ...any) *Fault {
	return &Fault{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Death returns the fault of a dead actor. The text completes a sentence about it.
func Death[Reason ~string](reason Reason, format string, args ...any) *Fault {
	return &Fault{Kind: Dead, Reason: string(reason), Message: fmt.Sprintf(format, args...)}
}

// Status is what a pool is doing.
type Status struct {
	Nodes   []NodeStatus `json:"nodes"`
	Drivers int          `json:"drivers"`
	// Connected describes each of the Drivers.
	Connected []DriverStatus `json:"connected"`
	Actors    []ActorStatus  `json:"actors"`
	// Dead are the latest actors to have ended unasked, oldest first. Lost are the nodes that have gone and not come back.
	Dead []DeadActor `json:"dead"`
	Lost []LostNode  `json:"lost"`
	// Waiting says why each reservation that has no place yet must wait.
	Waiting     []string `json:"waiting"`
	Objects     int      `json:"objects"`
	ObjectBytes int64    `json:"object_bytes"`
}

// Idle returns the status of a pool that is not running.
func Idle() *Status {
	return &Status{Nodes: []NodeStatus{}, Connected: []DriverStatus{}, Actors: []ActorStatus{}, Dead: []DeadActor{}, Lost: []LostNode{}, Waiting: []string{}}
}

// DriverStatus describes a driver.
type DriverStatus struct {
	// Number counts the pool's drivers, from 1.
	Number   int    `json:"number"`
	Hostname string `json:"hostname"`
	Actors   int    `json:"actors"`
}

// NodeStatus is what a node has, and what of it is not reserved.
type NodeStatus struct {
	Replica  int     `json:"replica"`
	Hostname string  `json:"hostname"`
	Total    Amounts `json:"total"`
	Free     Amounts `json:"free"`
}

// A LostNode has a Message that says how it was lost.
type LostNode struct {
	Replica  int    `json:"replica"`
	Hostname string `json:"hostname"`
	Message  string `json:"message"`
}

// ActorStatus describes an actor.
type ActorStatus struct {
	Number int    `json:"number"`
	Class  string `json:"class"`
	Name   string `json:"name,omitempty"`
	// State is waiting, starting, alive, stopping or dead.
	State     string  `json:"state"`
	Replica   *int    `json:"replica"`
	Resources Amounts `json:"resources"`
	Restarts  int     `json:"restarts"`
	Driver    int     `json:"driver"`
	// Memory is what it used when it was last measured, and MaxMemory its limit. Both are in bytes, and zero if there is none.
	Memory    int64 `json:"memory"`
	MaxMemory int64 `json:"max_memory"`
	// Message says why it waits, or else why it last died.
	Message string `json:"message,omitempty"`
}

// A DeadActor will not restart.
type DeadActor struct {
	ActorStatus
	// Reason is one of spec's. Traceback is the end of its own, or of its output.
	Reason    string `json:"reason"`
	Traceback string `json:"traceback,omitempty"`
	// Died is a time in RFC 3339, which is text in CBOR too.
	Died string `json:"died"`
}

// MostDead is how many dead actors a Status has.
const MostDead = 100

// AddDead appends to a Status's Dead, and drops the oldest if there are too many.
func AddDead(dead []DeadActor, latest DeadActor) []DeadActor {
	return append(dead[max(0, len(dead)+1-MostDead):], latest)
}

// SocketOf returns where a life listens for calls, given its node's socket.
func SocketOf(nodeSocket string, life uint64) string { return fmt.Sprintf("%s.%x", nodeSocket, life) }
