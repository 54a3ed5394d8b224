package sdkserver

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/corral-ml/corral/internal/driver"
	"github.com/corral-ml/corral/internal/driver/pooljob"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

var poolCounts = []count{{"Options.nodes", "nodes", 1}, {"Options.cpu", "cpu", 0}, {"Options.gpu", "gpu", 0}}

var faultCodes = map[protocol.FaultKind]code{protocol.Invalid: codeInvalid, protocol.NoRoom: codeNoRoom}

type connectArguments struct {
	Options pooljob.Options
	Driver  driver.Program
}

// A connection tells Python where to reach its pool. Calls to actors go there directly, and never pass this server.
type connection struct {
	Handle spec.Handle `json:"handle"`
	Socket string      `json:"socket"`
	Client uint64      `json:"client"`
}

// connect gets a pool, which the server leaves when it ends. It sends a "notice" for each step of the wait.
func (s *server) connect(ctx context.Context, a connectArguments) (*connection, error) {
	// Later notices reach Python through its own connection to the pool, and it no longer reads this one.
	var connected atomic.Bool
	defer connected.Store(true)
	session, err := pooljob.Open(ctx, a.Options, a.Driver, func(m protocol.Message) {
		if m.Op == protocol.Notice && !connected.Load() {
			s.notify("notice", m.Text)
		}
	})
	if fault, found := errors.AsType[*protocol.Fault](err); found && faultCodes[fault.Kind] != "" {
		return nil, &callError{faultCodes[fault.Kind], fault.Message}
	}
	if err != nil {
		return nil, err
	}
	s.pool.Store(session)
	return &connection{session.Handle(), session.Socket(), session.Client.ID}, nil
}

// explainPoolLoss waits until the pool has gone, and says why.
func (s *server) explainPoolLoss(ctx context.Context, _ none) (string, error) {
	session := s.pool.Load()
	if session == nil {
		return "", errors.New("there is no pool")
	}
	select {
	case <-session.Client.Done():
		return session.Explain(), nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}
