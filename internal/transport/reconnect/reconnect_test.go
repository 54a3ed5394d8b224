package reconnect

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A network joins two ends. It may be slow, cut each socket short, or go dead.
type network struct {
	acceptor  Acceptor
	accepted  chan *Conn
	dead      atomic.Bool
	suspended atomic.Bool
	cutAfter  int
	bytesEach time.Duration // for each KiB
}

func (l *network) dial(context.Context) (net.Conn, error) {
	if l.suspended.Load() {
		return nil, ErrSuspended
	}
	if l.dead.Load() {
		return nil, errors.New("no route")
	}
	client, in := net.Pipe()
	out, server := net.Pipe()
	go l.carry(in, out)
	go l.carry(out, in)
	go func() {
		if c := l.acceptor.Accept(server); c != nil {
			l.accepted <- c
		}
	}()
	return client, nil
}

func (l *network) carry(from, to net.Conn) {
	defer from.Close()
	for buffer, carried := make([]byte, 1024), 0; l.cutAfter == 0 || carried < l.cutAfter; {
		n, err := from.Read(buffer)
		time.Sleep(l.bytesEach)
		carried += n
		if err == nil && !l.dead.Load() {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	if !l.dead.Load() {
		_ = to.Close()
	}
}

func (l *network) open(t *testing.T, lease time.Duration) (client, server *Conn) {
	l.accepted = make(chan *Conn)
	client, err := Dial(t.Context(), lease, l.dial)
	if err != nil {
		t.Fatal(err)
	}
	server = <-l.accepted
	t.Cleanup(func() {
		_, _ = client.Close(), server.Close()
		time.Sleep(time.Hour) // of the bubble's clock, for every timer to end
	})
	return client, server
}

func exchange(t *testing.T, client, server *Conn, size int) {
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() { _, _ = io.Copy(server, server) }()
	go func() { _, _ = io.Copy(client, struct{ io.Reader }{bytes.NewReader(sent)}) }()
	echoed := make([]byte, size)
	if _, err := io.ReadFull(client, echoed); err != nil || !bytes.Equal(echoed, sent) {
		t.Fatalf("the bytes did not come back as sent: %v", err)
	}
}

func TestEveryByteArrivesOnceThroughBrokenSockets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := (&network{cutAfter: 700_000}).open(t, time.Minute)
		exchange(t, client, server, 12<<20)
		client.update(func() {
			if client.sockets < 10 {
				t.Errorf("only %d sockets were used", client.sockets)
			}
		})
	})
}

func TestNeitherASlowTransferNorIdlenessIsSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := (&network{bytesEach: SilenceLimit / 20}).open(t, 0)
		exchange(t, client, server, 1<<20)
		time.Sleep(100 * SilenceLimit)
		if errors.Join(client.Err(), server.Err()) != nil {
			t.Error(client.Err(), server.Err())
		}
	})
}

func TestAnOutageIsSurvivedOnlyWithinTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := new(network)
		client, server := l.open(t, time.Minute)
		l.dead.Store(true)
		time.Sleep(time.Minute)
		l.dead.Store(false)
		exchange(t, client, server, 1000)

		l.dead.Store(true)
		time.Sleep(SilenceLimit + time.Minute + time.Second)
		for _, err := range []error{client.Err(), server.Err()} {
			if err == nil || !strings.Contains(err.Error(), "silent for 10s, and it was not back within 1m0s") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestTheLeaseStandsStillWhileThePeerIsSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := new(network)
		client, server := l.open(t, time.Minute)
		server.update(func() { server.lease = 2 * time.Hour }) // its clock would not run
		l.suspended.Store(true)
		l.dead.Store(true)
		time.Sleep(time.Hour)
		l.dead.Store(false)
		l.suspended.Store(false)
		exchange(t, client, server, 1000)
	})
}

func TestAnEndThatHasJustWokenWaitsLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := new(network)
		client, server := l.open(t, 5*time.Second)
		server.update(func() { server.lastRan = server.lastRan.Add(-time.Hour) })
		l.suspended.Store(true)
		l.dead.Store(true)
		time.Sleep(45 * time.Second)
		l.dead.Store(false)
		l.suspended.Store(false)
		exchange(t, client, server, 1000)
	})
}

func TestCloseDeliversAndThenEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := new(network).open(t, time.Minute)
		_, _ = client.Write([]byte("last words"))
		_ = client.Close()
		if got, err := io.ReadAll(server); string(got) != "last words" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
