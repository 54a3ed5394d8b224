// Package reconnect is a byte stream that detects a dead peer, and survives broken sockets by reconnecting.
//
// A socket counts as alive while any data arrives on it, so a long transfer never looks like silence. An idle end
// sends a heartbeat each second. Each end keeps the bytes that the other has not acknowledged, and sends them again
// on a new socket. The stream ends if no new socket comes within its lease.
package reconnect

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	heartbeatPeriod = time.Second
	// SilenceLimit is how long a socket may be silent before it counts as broken.
	SilenceLimit = 10 * time.Second
	// wakeGrace is added to the lease after this end has been suspended. The peer learns from the scheduler that
	// this end is running again, and that takes time.
	wakeGrace = time.Minute
	// window bounds the bytes that are kept for sending again.
	window    = 8 << 20
	chunkSize = 256 << 10
	// A record starts with how many bytes its sender has received, and how many follow.
	recordHead = 12
	// closeMarker, in the place of a length, ends the stream on purpose.
	closeMarker = 1<<32 - 1
)

// A Conn is one end of a stream. Its reader must keep up: what arrives waits in memory.
type Conn struct {
	lease time.Duration
	// onBreak, if set, is called each time that a socket breaks, with the timer of the lease.
	onBreak func(*runTimer)

	mu      sync.Mutex
	changed sync.Cond
	socket  net.Conn
	// unacked has the stream's bytes from offset acknowledged onwards. Those before offset sent are in flight.
	unacked               []byte
	acknowledged, sent    uint64
	inbox                 bytes.Buffer
	received, reported    uint64
	heartbeatDue, closing bool
	sockets               int
	// lastRan is when this process was last seen to run, and woke is when it last resumed from a suspension.
	lastRan, woke time.Time
	err           error
	done          chan struct{}
}

func newConn(lease time.Duration) *Conn {
	c := &Conn{lease: lease, lastRan: time.Now(), done: make(chan struct{})}
	c.changed.L = &c.mu
	go func() {
		for {
			select {
			case <-c.done:
				return
			case <-time.After(heartbeatPeriod):
				c.update(func() {
					c.heartbeatDue = true
					c.noteRunning()
				})
			}
		}
	}()
	return c
}

func (c *Conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

// Read fails with io.EOF after the peer's Close.
func (c *Conn) Read(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.inbox.Len() == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.changed.Wait()
	}
	return c.inbox.Read(data)
}

func (c *Conn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && len(c.unacked) >= window {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.unacked = append(c.unacked, data...)
	c.changed.Broadcast()
	return len(data), nil
}

// Close gives what has been written a moment to arrive, and ends the stream.
func (c *Conn) Close() error {
	c.update(func() { c.closing = true })
	select {
	case <-c.done:
	case <-time.After(heartbeatPeriod):
		c.update(func() { c.end(net.ErrClosed) })
	}
	return nil
}

// Err returns why the stream ended, or nil if it has not.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// The caller of noteRunning, end, detach and acknowledge must have the lock.
func (c *Conn) noteRunning() {
	now := time.Now()
	if now.Sub(c.lastRan) > SilenceLimit/2 {
		c.woke = now
	}
	c.lastRan = now
}

func (c *Conn) end(err error) {
	if c.err == nil {
		c.err = err
		c.detach()
		close(c.done)
	}
}

func (c *Conn) detach() {
	if old := c.socket; old != nil {
		c.socket = nil
		go func() { _ = old.Close() }() // closing TLS can block
	}
}

// attach continues the stream over a socket, from the last byte that the peer has.
func (c *Conn) attach(socket net.Conn, peerHas uint64) (err error) {
	c.update(func() {
		if c.socket != socket {
			c.detach()
		}
		err = errors.Join(c.err, c.acknowledge(peerHas))
		if err != nil {
			return
		}
		c.socket, c.sent = socket, peerHas
		c.sockets++
		go func() {
			err := readWithTimeout(socket, func(from io.Reader) error { return c.receive(socket, from) })
			c.handleBreak(socket, err)
		}()
		go c.send(socket)
	})
	return err
}

func (c *Conn) acknowledge(peerHas uint64) error {
	if peerHas < c.acknowledged || peerHas-c.acknowledged > uint64(len(c.unacked)) {
		return errors.New("the peer has lost count")
	}
	c.unacked, c.acknowledged = c.unacked[peerHas-c.acknowledged:], peerHas
	return nil
}

// handleBreak drops a broken socket, and ends the stream unless a new one is attached within the lease.
func (c *Conn) handleBreak(socket net.Conn, err error) {
	cause := errors.New("its connection closed")
	if errors.Is(err, os.ErrDeadlineExceeded) {
		cause = fmt.Errorf("it was silent for %s", SilenceLimit)
	}
	c.update(func() {
		if c.socket != socket {
			return
		}
		c.detach()
		if c.lease == 0 || c.closing {
			c.end(cause)
			return
		}
		last, lease := c.sockets, &runTimer{limit: c.lease}
		c.noteRunning()
		if time.Since(c.woke) < wakeGrace {
			lease.limit += wakeGrace
		}
		go func() {
			lease.expires(c.done)
			c.update(func() {
				if c.sockets == last {
					c.end(fmt.Errorf("%w, and it was not back within %s", cause, c.lease))
				}
			})
		}()
		if c.onBreak != nil {
			go c.onBreak(lease)
		}
	})
}

// send writes records to a socket. It leaves a failure for receive to report, since data may be left to read.
func (c *Conn) send(socket net.Conn) {
	unsent := func() []byte { return c.unacked[c.sent-c.acknowledged:] }
	idle := func() bool {
		return len(unsent()) == 0 && !c.closing && !c.heartbeatDue && c.received-c.reported < window/8
	}
	var record []byte
	for {
		c.mu.Lock()
		for c.socket == socket && idle() {
			c.changed.Wait()
		}
		if c.socket != socket {
			c.mu.Unlock()
			return
		}
		chunk := unsent()[:min(len(unsent()), chunkSize)]
		length := uint32(len(chunk))
		if length == 0 && c.closing {
			length = closeMarker
		}
		record = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(record[:0], c.received), length)
		c.sent, c.reported, c.heartbeatDue = c.sent+uint64(len(chunk)), c.received, false
		c.mu.Unlock()
		record = append(record, chunk...)
		if _, err := socket.Write(record); err != nil || length == closeMarker {
			return
		}
	}
}

func (c *Conn) receive(socket net.Conn, from io.Reader) (err error) {
	in, head, chunk := bufio.NewReader(from), make([]byte, recordHead), make([]byte, chunkSize)
	for err == nil {
		if _, err := io.ReadFull(in, head); err != nil {
			return err
		}
		peerHas, length := binary.LittleEndian.Uint64(head), binary.LittleEndian.Uint32(head[8:])
		if length == closeMarker {
			c.update(func() { c.end(io.EOF) })
			return io.EOF
		}
		if length > chunkSize {
			return errors.New("a record is too long")
		}
		if _, err := io.ReadFull(in, chunk[:length]); err != nil {
			return err
		}
		c.update(func() {
			if c.socket != socket || peerHas > c.sent {
				err = net.ErrClosed
				return
			}
			err = c.acknowledge(peerHas)
			if err == nil {
				c.inbox.Write(chunk[:length])
				c.received += uint64(length)
			}
		})
	}
	return err
}
