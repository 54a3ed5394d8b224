package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/corral-ml/corral/internal/frame"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/pyjob"
	"github.com/corral-ml/corral/internal/reexec"
)

// mode is the first argument of a Python driver's gateway, whose stdin is a socket to that driver.
//
// The driver sends one message, with a request as its payload. It is sent notices, then
// a reply with the pool's handle, then a fault if the pool goes. It sends Leave before it
// exits, so the bare end of the socket is its death.
const mode = "_gateway"

type request struct {
	Options Options `cbor:"options"`
	Driver  Driver  `cbor:"driver"`
}

func init() { reexec.Register(mode, servePython) }

func servePython([]string) error {
	_, _ = syscall.Setsid() // so that Ctrl-C reaches only the driver; it fails if there is no need
	socket, err := net.FileConn(os.Stdin)
	if err != nil {
		return errors.New("only Corral's Python package starts this")
	}
	conn := frame.NewConn(socket)
	var sending sync.Mutex
	send := func(m protocol.Message) {
		sending.Lock()
		defer sending.Unlock()
		_ = conn.Send(m.Frame()) // a driver that has gone is noticed below
	}
	first, err := protocol.Receive(conn)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	farewell := make(chan struct{})
	go func() {
		if _, err := protocol.Receive(conn); err == nil {
			close(farewell)
		}
		stop()
	}()
	session, err := openFor(ctx, first, send)
	if err != nil {
		fault, _ := errors.AsType[*protocol.Fault](err)
		if fault == nil {
			fault = protocol.Faultf(protocol.Unavailable, "%v", err)
		}
		send(first.Reply(protocol.Message{Fault: fault}))
		return nil
	}
	send(first.Reply(protocol.Message{Text: session.Handle().String(), Socket: session.socket, Client: session.Client.ID}))
	select {
	case <-session.Client.Done():
		go func() { send(protocol.Message{Fault: protocol.Faultf(protocol.Unavailable, "%s", session.Explain())}) }()
		<-ctx.Done()
	case <-ctx.Done():
	}
	select {
	case <-farewell:
		session.Close(false)
	default:
		session.Close(true)
	}
	return nil
}

func openFor(ctx context.Context, first protocol.Message, send func(protocol.Message)) (*Session, error) {
	if first.Text != pyjob.Version() || first.Version != protocol.Version {
		program, _ := os.Executable()
		return nil, fmt.Errorf("the Python package is version %s and %s is %s; install Corral again", first.Text, program, pyjob.Version())
	}
	var r request
	if err := protocol.Decoding.Unmarshal(first.Inline, &r); err != nil {
		return nil, protocol.Faultf(protocol.Invalid, "an argument of connect has the wrong type: %v", err)
	}
	return Open(ctx, r.Options, r.Driver, send)
}
