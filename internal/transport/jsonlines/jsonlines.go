// Package jsonlines carries typed messages between Corral's own processes, as one JSON value on each line.
package jsonlines

import (
	"encoding/json"
	"io"
	"sync"
)

// Receive returns the messages that arrive on r. The channel is closed when r
// ends or breaks, which is how the peer's death is seen.
func Receive[T any](r io.Reader) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		decoder := json.NewDecoder(r)
		for {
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
