// Package protocol holds what a pool's head, nodes, drivers and actors say to each other.
//
// A client, which is a driver or an actor, talks only to its own node, and the node
// passes on what is for the head. Calls do not go this way.
package protocol

import (
	"fmt"
	"math/rand/v2"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/transport/frame"
)

// Version changes whenever an older process could not follow a newer one.
const Version = 2

// An Op says what a message asks or tells. A reply has none.
type Op string

// From a client. The fields that each uses follow it.
const (
	// NewDriver makes a new driver. Flag: it made the pool. Reply: Client, Node.
	NewDriver Op = "drive"
	// Hello speaks for Client, or with Flag as a new client that has been forked from it. Reply: Client, Node.
	Hello Op = "hello"
	// Listen asks for the driver's Output and Notice messages.
	Listen Op = "listen"
	// SetEnvironment has every node prepare the Environment in object ID, for this driver's actors.
	SetEnvironment Op = "furnish"
	// Segment is answered with empty shared memory, for about Bytes.
	Segment Op = "segment"
	// Put stores object ID: the payload or a Fault, and the References inside it.
	Put Op = "put"
	// Promise says that this client will Put object ID.
	Promise Op = "promise"
	// Get is answered with object ID. From the head, a large one comes as its Bytes and Node.
	Get Op = "get"
	// Grant gives Client, by default the sender, one more hold on each of References, and Release gives up the sender's.
	Grant   Op = "grant"
	Release Op = "release"
	// Create makes Actor, as ID. The payload, with its References, is for its constructor.
	Create Op = "create"
	// Locate waits for actor ID to be alive. Reply: Client, Node, Socket, Interface.
	Locate Op = "locate"
	// CauseOfDeath asks why Client, a life of actor ID, no longer answers. Reply: Fault.
	CauseOfDeath Op = "mourn"
	// Find looks up the actor named Text. Reply: ID, Interface.
	Find Op = "find"
	// Kill ends actor or reservation ID for good. Flag: an actor may exit in its own time.
	Kill Op = "kill"
	// Reserve asks for Bundles by the strategy in Text, as ID, and Await waits for them, or for object ID to be put.
	Reserve Op = "reserve"
	Await   Op = "await"
	// Inspect is answered with Status. Flag: once the nodes have measured their actors' memory.
	Inspect Op = "inspect"
	// Fit asks how many actors like Actor the pool could run at once. Reply: Count.
	Fit Op = "fit"
	// Stalled says that an actor has waited a while for calls. It fails if they can never end, and is
	// answered after Resumed, which takes it back, or if it is to be said again.
	Stalled Op = "stall"
	Resumed Op = "resume"
	// Busy says that calls such as Text have outlasted the method that made them, or with no Text that none is left.
	Busy Op = "busy"
	// WaitIdle waits until none of the driver's actors is Busy or being constructed. Flag: answer at once, with one such thing as Text.
	WaitIdle Op = "settle"
	// Leave ends a driver. Flag: it died, and another may take its place. From a node, it takes no more actors.
	Leave Op = "leave"
)

// The first message on a connection that is not for the head.
const (
	// Dial opens calls from Client to the life ID on Node.
	Dial Op = "dial"
	// Work comes from the new life Client. Reply: Actor, Socket, and the constructor's payload.
	// The life then sends Started, or Died, and exits when it reads the connection's end.
	Work Op = "work"
	// Exiting follows that end, with Flag before the life's exit handlers, and without after them.
	Exiting Op = "exiting"
)

// Between a node and the head.
const (
	Join     Op = "join"     // Host. Reply: Node, and the head's Socket
	Peer     Op = "roster"   // Node listens at Socket
	Gone     Op = "gone"     // Conn has closed
	Prepare  Op = "prepare"  // the environment in object ID; Client is the driver
	Prepared Op = "prepared" // Client, Fault
	Start    Op = "start"    // Client, as a life of actor ID: Actor, Instance
	Started  Op = "started"  // Client, and the Interface of a Python actor
	Stop     Op = "stop"     // Client. Flag: gently
	Died     Op = "died"     // Client, Fault, and the constructor's exception as the payload
	Record   Op = "record"   // Dead, for the head's node to store
	Free     Op = "free"     // object ID
	Output   Op = "output"   // Client wrote the payload. Flag: to stderr
	Flush    Op = "flush"    // and back, after the Output of all that Client has written
	Measure  Op = "measure"  // and back, with the Memory of each life
	Notice   Op = "notice"   // Text, and the ID and Fault if it tells of a death
)

// A Message is a control frame. Its Op says which fields count.
type Message struct {
	// Request, if not zero, asks for a reply with the same number.
	Request       uint64 `cbor:"-"`
	frame.Payload `cbor:"-"`

	Op Op `cbor:"op,omitempty"`
	// Conn is the client's connection, as its node numbers them, or 0 for the node itself.
	Conn       uint64    `cbor:"conn,omitempty"`
	Version    int       `cbor:"version,omitempty"`
	ID         uint64    `cbor:"id,omitempty"`
	Client     uint64    `cbor:"client,omitempty"`
	Node       int       `cbor:"node,omitempty"`
	Count      int       `cbor:"count,omitempty"`
	Flag       bool      `cbor:"flag,omitempty"`
	Text       string    `cbor:"text,omitempty"`
	Socket     string    `cbor:"socket,omitempty"`
	References []uint64  `cbor:"holds,omitempty"`
	Bundles    []Amounts `cbor:"bundles,omitempty"`
	// Bytes is the size of a payload that has stayed on Node.
	Bytes     int64      `cbor:"bytes,omitempty"`
	Actor     *Actor     `cbor:"actor,omitempty"`
	Interface *Interface `cbor:"face,omitempty"`
	Instance  *Instance  `cbor:"life,omitempty"`
	Stall     *Stall     `cbor:"stall,omitempty"`
	Host      *Host      `cbor:"host,omitempty"`
	Fault     *Fault     `cbor:"fault,omitempty"`
	Status    *Status    `cbor:"status,omitempty"`
	// Dead is an actor that has ended unasked.
	Dead *DeadActor `cbor:"dead,omitempty"`
	// Memory is in bytes, by client.
	Memory map[uint64]int64 `cbor:"memory,omitempty"`
}

// CallMeta is the meta of a call's frames.
type CallMeta struct {
	// References have been granted to the receiver, for the handles and references in the payload.
	References []uint64 `cbor:"holds,omitempty"`
	Fault      *Fault   `cbor:"fault,omitempty"`
	// Methods tells a Python caller that attributes now hide others.
	Methods []string `cbor:"methods,omitempty"`
}

// NewID returns an id that no other client, actor or object has, in any pool.
func NewID() uint64 { return rand.Uint64()>>2 | 1<<62 }

// Encoding and Decoding are the project's dialect of CBOR.
var (
	Encoding, _ = cbor.EncOptions{NaNConvert: cbor.NaNConvertNone, InfConvert: cbor.InfConvertNone, NilContainers: cbor.NilContainerAsEmpty}.EncMode()
	Decoding, _ = cbor.DecOptions{
		MaxArrayElements: 1<<31 - 1, MaxMapPairs: 1<<31 - 1, MaxNestedLevels: 256, IntDec: cbor.IntDecConvertSignedOrBigInt, UTF8: cbor.UTF8DecodeInvalid,
		DefaultMapType: reflect.TypeFor[map[string]any](), ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}.DecMode()
)

// Frame returns m as a frame, which shares its payload.
func (m Message) Frame() frame.Frame {
	meta, _ := Encoding.Marshal(m) // every field has an encoding
	return frame.Frame{Kind: frame.Control, ID: m.Request, Meta: meta, Payload: m.Payload}
}

// Reply returns answer, addressed to m's sender.
func (m Message) Reply(answer Message) Message {
	answer.Op, answer.Request, answer.Conn = "", m.Request, m.Conn
	return answer
}

// Receive returns conn's next message.
func Receive(conn *frame.Conn) (m Message, err error) {
	f, err := conn.Receive()
	if err != nil {
		return m, err
	}
	if err = Decoding.Unmarshal(f.Meta, &m); err != nil || f.Kind != frame.Control {
		f.Close()
		return Message{}, fmt.Errorf("%w: it is no control message", frame.ErrMalformed)
	}
	m.Request, m.Payload = f.ID, f.Payload
	return m, nil
}
