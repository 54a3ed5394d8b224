package reconnect

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

const (
	redialPause = 250 * time.Millisecond
	// suspendedPause spares the scheduler, which may have to be asked for hours.
	suspendedPause = 5 * time.Second
)

// A greeting opens each carrier, from both sides.
type greeting struct {
	Stream, Received uint64
	Lease            time.Duration
	Resumed          bool
}

func (g *greeting) read(from io.Reader) error { return binary.Read(from, binary.LittleEndian, g) }

// ErrSuspended is a failure to dial a peer that is known not to run just now. Its lease stands still, and so does this end's.
var ErrSuspended = errors.New("it is suspended")

// Final marks a failure to dial that no later try can mend.
type Final struct{ Err error }

func (f Final) Error() string { return f.Err.Error() }
func (f Final) Unwrap() error { return f.Err }

// Dial opens a stream. When its carrier breaks, it dials again for as long as the lease.
func Dial(ctx context.Context, lease time.Duration, dial func(context.Context) (net.Conn, error)) (*Conn, error) {
	c, id := newConn(lease), rand.Uint64()
	connect := func(ctx context.Context, resumed bool) error {
		carrier, err := dial(ctx)
		if err != nil {
			return err
		}
		ours, theirs := greeting{Stream: id, Lease: lease, Resumed: resumed}, greeting{}
		c.update(func() { ours.Received = c.received })
		if err = binary.Write(carrier, binary.LittleEndian, ours); err == nil {
			err = listen(carrier, theirs.read)
		}
		if err == nil && theirs.Resumed != resumed {
			err = Final{errors.New("the connection broke, and was not back within its lease")}
		}
		if err == nil {
			err = c.attach(carrier, theirs.Received)
		}
		if err != nil {
			_ = carrier.Close()
		}
		return err
	}
	c.broken = func(left *patience) {
		for ; c.Err() == nil; time.Sleep(redialPause) {
			ctx, cancel := context.WithTimeout(context.Background(), lease)
			err := connect(ctx, true)
			switch cancel(); {
			case err == nil:
				return
			case errors.As(err, new(Final)):
				c.update(func() { c.end(err) })
			case errors.Is(err, ErrSuspended):
				left.renew()
				time.Sleep(min(suspendedPause, lease/4))
			}
		}
	}
	if err := connect(ctx, false); err != nil {
		c.update(func() { c.end(err) })
		return nil, err
	}
	return c, nil
}

// An Acceptor is the other end of Dial. Its zero value is ready.
type Acceptor struct{ streams sync.Map }

// Accept takes carrier over. It returns the stream that it opens, or nil if it
// goes on with an old one or is of no use.
func (a *Acceptor) Accept(carrier net.Conn) *Conn {
	var theirs greeting
	if listen(carrier, theirs.read) != nil {
		_ = carrier.Close()
		return nil
	}
	known, _ := a.streams.Load(theirs.Stream)
	c, resumed := known.(*Conn)
	if !theirs.Resumed {
		c, resumed = newConn(theirs.Lease), false
		a.streams.Store(theirs.Stream, c)
		go func() {
			<-c.done
			a.streams.Delete(theirs.Stream)
		}()
	}
	ours := greeting{Resumed: resumed}
	if c != nil {
		// From here on the old carrier adds nothing, so the count holds.
		c.update(func() {
			c.detach()
			c.carrier, ours.Received = carrier, c.received
		})
	}
	err := binary.Write(carrier, binary.LittleEndian, ours)
	if c == nil {
		_ = carrier.Close()
		return nil
	}
	if err == nil {
		err = c.attach(carrier, theirs.Received)
	}
	if err != nil {
		c.lose(carrier, err)
	}
	if resumed {
		return nil
	}
	return c
}
