package pooljob

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/transport/frame"
)

// mode is the first argument of a Python driver's gateway, whose stdin is a socket to that driver.
//
// The driver sends a request, as bare CBOR. It is sent frames: notices, then the pool's
// handle, then a fault if the pool goes. It sends one more value before it exits, so the
// bare end of the socket is its death.
const mode = "_gateway"

type request struct {
	SDK      string  `cbor:"sdk"`
	Protocol int     `cbor:"protocol"`
	Options  Options `cbor:"options"`
	Driver   Driver  `cbor:"driver"`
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
	var first cbor.RawMessage
	incoming := protocol.Decoding.NewDecoder(socket)
	if err := incoming.Decode(&first); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	farewell := make(chan struct{})
	go func() {
		if incoming.Skip() == nil {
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
		send(protocol.Message{Fault: fault})
		return nil
	}
	send(protocol.Message{Text: session.Handle().String(), Socket: session.socket, Client: session.Client.ID})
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

func openFor(ctx context.Context, first []byte, send func(protocol.Message)) (*Session, error) {
	var r request
	err := protocol.Decoding.Unmarshal(first, &r) // it goes on past a field that does not fit
	if r.SDK != pycmd.Version() || r.Protocol != protocol.Version {
		program, _ := os.Executable()
		return nil, fmt.Errorf("the Python package is version %s and %s is %s; install Corral again", r.SDK, program, pycmd.Version())
	} else if err != nil {
		return nil, protocol.Faultf(protocol.Invalid, "an argument of connect has the wrong type: %v", err)
	}
	return Open(ctx, r.Options, r.Driver, send)
}
