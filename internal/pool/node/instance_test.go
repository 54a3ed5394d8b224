package node

import (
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
