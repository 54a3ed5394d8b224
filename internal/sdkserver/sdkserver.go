// Package sdkserver is package search for a Python driver, which starts it as a child.
//
// Both sides write lines of JSON. Python makes requests, each answered under its id, and the bridge
// asks questions of its own, such as whether params meet a constraint. The end of stdin is the driver's death.
package sdkserver

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/corral-ml/corral/internal/driver/trainjob"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/search"
)

// mode is the bridge's first argument. The second is the SDK's version, and the third the path of a pickled function.
const mode = "_search"

// A message is a request with an Op, or an answer with none. Only those with an ID are answered.
type message struct {
	ID    int64           `json:"id,omitempty"`
	Op    string          `json:"op,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
	// Kind says what Error is: "refused", "timeout", or else nothing.
	Error string `json:"error,omitempty"`
	Kind  string `json:"kind,omitempty"`
}

type bridge struct {
	out *wire.Sender[outgoing]
	// columns is the width of the driver's terminal, or 0. Listening says that events must wait for its listeners.
	columns   atomic.Int64
	listening atomic.Bool

	// drafts holds the graphs that Python's mutators are at work on, by number.
	drafts  sync.Map
	drafted atomic.Int64

	mu        sync.Mutex
	asked     int64
	questions map[int64]chan message
	engine    search.Engine
}

// An outgoing is a message whose value is yet to be encoded.
type outgoing struct {
	message
	Value any `json:"value"`
}

func init() { reexec.Register(mode, serve) }

func serve(args []string) error {
	if len(args) != 2 || args[0] != pycmd.Version() {
		return fmt.Errorf("only version %s of Corral's Python package starts this; install Corral again", pycmd.Version())
	}
	trainjob.KeepFromChildren(args[1])
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a driver that has died leaves a search to wind up
	ctx, interrupt := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	b := &bridge{out: wire.NewSender[outgoing](os.Stdout), questions: map[int64]chan message{}}
	var serving sync.WaitGroup
	for in := bufio.NewReader(os.Stdin); ; {
		var m message
		line, err := in.ReadBytes('\n')
		if err != nil {
			break
		}
		if len(line) == 1 || json.Unmarshal(line, &m) != nil {
			continue // each starts with a line end, in case Ctrl-C has cut the last one short
		} else if m.Op == "" {
			b.deliver(m)
			continue
		}
		serving.Go(func() {
			value, err := b.perform(ctx, m)
			b.answer(m.ID, value, err)
		})
	}
	interrupt()
	if serving.Wait(); b.engine != nil {
		return b.engine.Close()
	}
	return nil
}

func (b *bridge) answer(id int64, value any, err error) {
	reply := outgoing{message{ID: id}, value}
	if err != nil {
		reply.Error = err.Error()
	}
	if errors.As(err, new(*search.InputError)) {
		reply.Kind = "refused"
	} else if errors.Is(err, context.DeadlineExceeded) {
		reply.Kind = "timeout"
	}
	b.out.Send(reply)
}

// ask puts a question to Python, and decodes its answer into target.
func (b *bridge) ask(ctx context.Context, op string, value, target any) error {
	answered := make(chan message, 1)
	b.mu.Lock()
	b.asked++
	id := b.asked
	b.questions[id] = answered
	b.mu.Unlock()
	b.out.Send(outgoing{message{ID: id, Op: op}, value})
	select {
	case m := <-answered:
		if m.Error != "" {
			return errors.New(m.Error)
		} else if target == nil {
			return nil
		}
		return json.Unmarshal(m.Value, target)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *bridge) deliver(m message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if answered := b.questions[m.ID]; answered != nil {
		answered <- m
		delete(b.questions, m.ID)
	}
}

// Write passes text to the driver's stderr, which in a notebook is not this process's.
func (b *bridge) Write(text []byte) (int, error) {
	b.out.Send(outgoing{message{Op: "show"}, text})
	return len(text), nil
}

func (b *bridge) Columns() int { return int(b.columns.Load()) }
