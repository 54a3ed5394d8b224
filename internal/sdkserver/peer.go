package sdkserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/corral-ml/corral/internal/text/terminal"
)

// A header and a value make a message. A call has a Method and an ID, and its reply has only the ID.
// A notification has only a Method, and gets no reply. Each side numbers its own calls.
type header struct {
	ID     int64  `json:"id,omitempty"`
	Method string `json:"method,omitempty"`
	// Timeout limits a call, in seconds.
	Timeout *float64 `json:"timeout,omitempty"`
	// Error may come with a value, such as the trials of a search that has failed.
	Error *callError `json:"error,omitempty"`
}

// A message has come from Python.
type message struct {
	header
	Value json.RawMessage `json:"value"`
}

// A peer sends messages to Python. It is safe for concurrent use.
type peer struct {
	writing sync.Mutex
	out     io.Writer

	// waiting holds a channel for the reply to each callback, by its ID.
	waiting      sync.Map
	lastCallback atomic.Int64
}

// send fails only if the value cannot be encoded. A driver that has gone is noticed by the reader.
func (p *peer) send(h header, value any) error {
	line, err := json.Marshal(struct {
		header
		Value any `json:"value"`
	}{h, value})
	if err != nil {
		return fmt.Errorf("encode a message for Python: %w", err)
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	_, _ = p.out.Write(append(line, '\n'))
	return nil
}

func (p *peer) reply(id int64, value any, err error) {
	if err := p.send(header{ID: id, Error: classify(err)}, value); err != nil {
		p.reply(id, nil, err)
	}
}

func (p *peer) notify(method string, value any) { _ = p.send(header{Method: method}, value) }

// callBack calls a function in the driver. It decodes the reply into result, unless that is nil.
func (p *peer) callBack(ctx context.Context, method string, value, result any) error {
	id, replied := p.lastCallback.Add(1), make(chan message, 1)
	p.waiting.Store(id, replied)
	defer p.waiting.Delete(id)
	if err := p.send(header{ID: id, Method: method}, value); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case reply := <-replied:
		if reply.Error != nil {
			return reply.Error
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(reply.Value, result)
	}
}

func (p *peer) deliver(reply message) {
	if replied, found := p.waiting.LoadAndDelete(reply.ID); found {
		replied.(chan message) <- reply
	}
}

// say shows one of Corral's own lines on the driver's stderr.
func (p *peer) say(text string) { p.notify("stderr", []byte(terminal.Line(text))) }

// A stream sends what is written to it as notifications. So output reaches the driver's sys.stdout or sys.stderr,
// which in a notebook are not those of this process.
type stream struct {
	peer   *peer
	method string
	// columns is the width of the driver's terminal, or 0 if it has none.
	columns int
}

func (p *peer) stream(method string) stream { return stream{peer: p, method: method} }

func (s stream) Write(data []byte) (int, error) {
	if len(data) > 0 { // nil would be sent as null
		s.peer.notify(s.method, data)
	}
	return len(data), nil
}

// Columns lets a terminal.Status draw its line on the driver's terminal.
func (s stream) Columns() int { return s.columns }
