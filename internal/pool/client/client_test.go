package client

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/internal/transport/sockets"
)

const actorID = 7

// A fakeNode plays the head and one actor, which are both on its socket.
type fakeNode struct {
	socket string
	// released gets the ids that the client releases, and called the methods that it calls.
	released chan uint64
	called   chan string
}

func connect(t *testing.T) (*Client, *fakeNode) {
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // t.TempDir is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &fakeNode{filepath.Join(dir, "node"), make(chan uint64, 10), make(chan string, 10)}
	listener, err := net.Listen("unix", n.socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go sockets.Accept(listener, func(conn net.Conn) { n.serve(frame.NewConn(conn)) })
	c, _, err := Connect(t.Context(), n.socket, protocol.Message{Op: protocol.Hello}, Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, n
}

func (n *fakeNode) serve(conn *frame.Conn) {
	defer conn.Close()
	for {
		m, err := protocol.Receive(conn)
		if err != nil {
			return
		}
		reply := protocol.Message{Socket: n.socket}
		switch m.Op {
		case protocol.Dial:
			n.serveCalls(conn)
			return
		case protocol.Release:
			for _, id := range m.References {
				n.released <- id
			}
		case protocol.CauseOfDeath:
			reply.Fault = protocol.Death("signal", "crashed")
		case protocol.Leave:
			return
		}
		_ = conn.Send(m.Reply(reply).Frame())
	}
}

// serveCalls dies at the method "crash", never answers "hang", and answers all others.
func (n *fakeNode) serveCalls(conn *frame.Conn) {
	for {
		call, err := conn.Receive()
		if err != nil {
			return
		}
		n.called <- call.Name
		switch call.Name {
		case "crash":
			return
		case "hang":
		default:
			_ = conn.Send(frame.Frame{Kind: frame.Result, ID: call.ID})
		}
	}
}

// releasedSoFar relies on the node handling a client's messages in order.
func (n *fakeNode) releasedSoFar(t *testing.T, c *Client) (ids []uint64) {
	_, err := c.Ask(t.Context(), protocol.Message{Op: protocol.Inspect})
	if err != nil {
		t.Fatal(err)
	}
	for len(n.released) > 0 {
		ids = append(ids, <-n.released)
	}
	return ids
}

func start(ctx context.Context, c *Client, call Call) <-chan error {
	outcome := make(chan error, 1)
	call.Encode = func() (frame.Payload, []uint64, error) { return frame.Payload{}, nil, nil }
	call.Done = func(_ frame.Payload, err error) { outcome <- err }
	c.Call(ctx, actorID, &call)
	return outcome
}

func TestAClientKeepsOneReferenceUntilItsLastPinIsGone(t *testing.T) {
	c, node := connect(t)
	for _, step := range []struct {
		name     string
		do       func(...uint64)
		released []uint64
	}{
		{"a grant", c.Adopt, nil},
		{"a second grant", c.Adopt, []uint64{actorID}},
		{"a pin", c.Pin, nil},
		{"the first unpin", c.Unpin, nil},
		{"the second unpin", c.Unpin, nil},
		{"the last unpin", c.Unpin, []uint64{actorID}},
	} {
		step.do(actorID)
		if got := node.releasedSoFar(t, c); !slices.Equal(got, step.released) {
			t.Errorf("%s released %v, want %v", step.name, got, step.released)
		}
	}
}

func TestACallIsSentAgainOnlyAsOftenAsItAllows(t *testing.T) {
	for retries := range 3 {
		c, node := connect(t)
		c.Adopt(actorID)
		err := <-start(t.Context(), c, Call{Method: "crash", Retries: retries})
		fault, _ := errors.AsType[*protocol.Fault](err)
		if fault == nil || fault.Kind != protocol.Dead || len(node.called) != retries+1 {
			t.Errorf("with %d retries it was sent %d times, and failed with %v", retries, len(node.called), err)
		}
		if err := <-start(t.Context(), c, Call{Method: "next"}); err != nil {
			t.Errorf("the call after the restart failed: %v", err)
		}
	}
}

func TestACallWaitsForItsArgumentsAndKeepsItsPlace(t *testing.T) {
	c, node := connect(t)
	c.Adopt(actorID)
	argument := make(chan struct{})
	start(t.Context(), c, Call{Method: "first", After: []<-chan struct{}{argument}})
	second := start(t.Context(), c, Call{Method: "second"})
	c.Unpin(actorID)
	if got := node.releasedSoFar(t, c); len(got) > 0 || len(node.called) > 0 {
		t.Fatalf("before the argument was ready, %v was released and %d calls were sent", got, len(node.called))
	}
	close(argument)
	<-second
	if got := <-node.called; got != "first" {
		t.Errorf("the first call to arrive was %q", got)
	}
}

func TestLargeCallsWaitForRoom(t *testing.T) {
	c, _ := connect(t)
	c.Adopt(actorID)
	for range 2 { // each gives its room back
		if err := <-start(t.Context(), c, Call{Method: "echo", Bytes: 2 * queueBytes}); err != nil {
			t.Fatal(err)
		}
	}
	start(t.Context(), c, Call{Method: "hang", Bytes: queueBytes})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := <-start(ctx, c, Call{Method: "echo", Bytes: 1 << 20})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call to a full queue ended with %v", err)
	}
}

func TestARequestFailsWhenThePoolEnds(t *testing.T) {
	c, _ := connect(t)
	_, err := c.Ask(t.Context(), protocol.Message{Op: protocol.Leave})
	fault, _ := errors.AsType[*protocol.Fault](err)
	if fault == nil || fault.Kind != protocol.Unavailable {
		t.Errorf("got %v", err)
	}
}
