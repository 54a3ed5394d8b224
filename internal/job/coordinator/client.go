package coordinator

import (
	"context"
	"errors"
	"net"

	"github.com/corral-ml/corral/internal/transport/jsonlines"
)

// Ask makes a client's request on a new connection, which it closes, and returns the answer.
func Ask(ctx context.Context, conn net.Conn, request Report) (Order, error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	jsonlines.NewSender[Report](conn).Send(request)
	answer, answered := <-jsonlines.Receive[Order](conn)
	if !answered {
		return answer, errors.New("the job's coordinator did not answer")
	}
	return answer, nil
}
