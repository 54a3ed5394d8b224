package node

import (
	"context"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

func TestAnActorsGraceIsExtendedOnlyWhileItsExitHandlersRun(t *testing.T) {
	for _, c := range []struct{ handlersTake, want time.Duration }{
		{0, 0},
		{2 * exitGrace, 3 * exitGrace}, // with time to exit after them
		{time.Hour, protocol.ExitLimit},
	} {
		start := protocol.Message{Instance: new(protocol.Instance), Actor: new(protocol.Actor)}
		in := newInstance(&manager{ctx: t.Context()}, start)
		in.exiting.Store(c.handlersTake > 0)
		var waited time.Duration
		in.extendGrace(func(period time.Duration) bool {
			waited += period
			in.exiting.Store(waited < c.handlersTake)
			return true
		})
		if waited != c.want {
			t.Errorf("handlers that take %s got %s more, want %s", c.handlersTake, waited, c.want)
		}
	}
}

func TestAConnectionThatADaemonKeepsOpenDoesNotHideAnActorsDeath(t *testing.T) {
	start := protocol.Message{Instance: new(protocol.Instance), Actor: new(protocol.Actor)}
	in := newInstance(&manager{ctx: t.Context()}, start)
	in.reading.Lock() // as serve does, until the connection is closed
	context.AfterFunc(in.forced, in.reading.Unlock)
	done := make(chan struct{})
	go func() {
		defer close(done)
		in.awaitLastReports()
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatal("the instance still waits for its connection to end")
	}
}
