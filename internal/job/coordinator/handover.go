package coordinator

import (
	"bufio"
	"errors"
	"io"
	"net"
	"time"
)

// poolGreeting, in the place of a first report, asks for the connection to go to the
// pool's head. It is echoed once it has, and until then the client sends nothing more.
const poolGreeting = "pool\n"

// ReachPool turns a new connection to a coordinator into one to its pool's head. It closes conn if it fails.
func ReachPool(conn net.Conn) (net.Conn, error) {
	echo := make([]byte, len(poolGreeting))
	err := conn.SetDeadline(time.Now().Add(silenceLimit))
	if err == nil {
		_, err = io.WriteString(conn, poolGreeting)
	}
	if err == nil {
		_, err = io.ReadFull(conn, echo)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, conn.SetDeadline(time.Time{})
}

// handOver passes conn on if it opens with poolGreeting, and reports whether it did open so.
func handOver(conn net.Conn, in *bufio.Reader, pool chan<- net.Conn, done <-chan struct{}) bool {
	if start, _ := in.Peek(len(poolGreeting)); string(start) != poolGreeting {
		return false
	}
	_, _ = io.WriteString(conn, poolGreeting) // the head sees a failure too
	_ = conn.SetDeadline(time.Time{})
	select {
	case pool <- conn:
		return true
	case <-done:
	case <-time.After(silenceLimit):
	}
	_ = conn.Close()
	return true
}
