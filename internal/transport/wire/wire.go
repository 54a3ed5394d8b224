// Package wire carries typed messages between Corral's own processes, as JSON
// lines. Between replicas it does so over mutual TLS.
package wire

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// Receive returns the messages that arrive on r. The channel is closed when r
// ends or breaks, which is how the peer's death is seen.
func Receive[T any](r io.Reader) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for decoder := json.NewDecoder(r); ; {
			var message T
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

// A Sender writes messages in order, and is safe for concurrent use.
type Sender[T any] struct {
	mu      sync.Mutex
	encoder *json.Encoder
}

// NewSender returns a Sender that writes to w.
func NewSender[T any](w io.Writer) *Sender[T] { return &Sender[T]{encoder: json.NewEncoder(w)} }

// Send writes a message. It reports no error: a peer that has gone is noticed
// once, by whoever receives from it or waits for it.
func (s *Sender[T]) Send(message T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.encoder.Encode(message)
}

// Accept serves each connection on a goroutine of its own, until the listener is closed.
func Accept(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
		default:
			go serve(conn)
		}
	}
}
