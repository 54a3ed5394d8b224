package actor

import (
	"errors"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

// A RemoteError is what a method returned, panicked with or raised. The actor keeps running.
type RemoteError struct {
	// Type is the name of the error's type, in its own language, or "panic".
	Type      string
	Message   string
	Traceback string
}

func (e *RemoteError) Error() string { return e.Message }

// A DiedError says that an actor, or its pool, ended before a call did. The call may have run.
type DiedError struct {
	// Reason is ReasonKilled, or one of package spec's.
	Reason  spec.Reason
	Message string
	// Output is the actor's last lines of output, or its constructor's traceback.
	Output string
}

// ReasonKilled is the reason of a death that was asked for.
const ReasonKilled spec.Reason = protocol.Killed

func (e *DiedError) Error() string { return e.Message }

// ErrNoRoom marks a request that no node of the pool could ever meet.
var ErrNoRoom = errors.New("the pool has no room")

// ErrDeadlock marks a wait in a cycle of actors that wait for each other's calls. The awaited call still runs.
var ErrDeadlock = errors.New("deadlock")

type markedError struct {
	error
	mark error
}

func (m markedError) Is(target error) bool { return target == m.mark }

// publicError turns a fault into one of this package's errors.
func publicError(err error) error {
	fault, _ := errors.AsType[*protocol.Fault](err)
	switch {
	case fault == nil:
		return err
	case fault.Kind == protocol.Raised || fault.Kind == protocol.Unencodable:
		return &RemoteError{fault.Type, fault.Message, fault.Traceback}
	case fault.Kind == protocol.Dead:
		return &DiedError{spec.Reason(fault.Reason), fault.Message, fault.Traceback}
	case fault.Kind == protocol.Unavailable:
		return &DiedError{Reason: spec.ReasonNodeLost, Message: fault.Message}
	case fault.Kind == protocol.NoRoom:
		return markedError{err, ErrNoRoom}
	case fault.Kind == protocol.Deadlock:
		return markedError{err, ErrDeadlock}
	}
	return err
}
