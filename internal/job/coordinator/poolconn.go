package coordinator

import (
	"bufio"
	"errors"
	"io"
	"net"
	"time"
)

// A client sends poolGreeting instead of a report to have its connection passed to the pool's head. The coordinator
// echoes the greeting, and the client sends nothing more until then.
const poolGreeting = "pool\n"

// ReachPool turns a new connection to a coordinator into one to its pool's head. It closes conn if it fails.
func ReachPool(conn net.Conn) (net.Conn, error) {
	echo := make([]byte, len(poolGreeting))
	err := conn.SetDeadline(time.Now().Add(handshakeLimit))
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

// forwardToPool passes conn to the pool's head if it opens with poolGreeting, and reports whether it does.
func forwardToPool(conn net.Conn, in *bufio.Reader, pool chan<- net.Conn, done <-chan struct{}) bool {
	if start, _ := in.Peek(len(poolGreeting)); string(start) != poolGreeting {
		return false
	}
	_, _ = io.WriteString(conn, poolGreeting) // the head sees a failure too
	_ = conn.SetDeadline(time.Time{})
	select {
	case pool <- conn:
		return true
	case <-done:
	case <-time.After(handshakeLimit):
	}
	_ = conn.Close()
	return true
}
