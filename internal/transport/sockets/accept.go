// Package sockets has what all of Corral's servers need: an accept loop, and TCP keep-alives.
package sockets

import (
	"errors"
	"net"
	"time"
)

// Accept serves each connection on a goroutine of its own, until the listener is closed.
func Accept(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // the process is out of descriptors for now
		default:
			go serve(conn)
		}
	}
}
