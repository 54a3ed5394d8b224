// Package reconnect is a byte stream that knows whether its peer is alive, and that
// outlasts the connections which carry it.
//
// Any byte counts as a sign of life, and an idle end sends some each second, so a
// long transfer never looks like silence. Each end keeps what the other has not
// acknowledged, and sends it again on a new carrier.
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
	beatPeriod = time.Second
	// SilenceLimit is how long a carrier may bring nothing before it counts as broken.
	SilenceLimit = 10 * time.Second
	// wakeGrace is added to the lease after this end has been suspended: the peer learns of its waking from the scheduler, late.
	wakeGrace = time.Minute
	// window bounds the bytes that are kept for sending again.
	window    = 8 << 20
	chunkSize = 256 << 10
	// A record starts with how many bytes its sender has received, and how many follow.
	recordHead = 12
	// farewell, in the place of a length, ends the stream on purpose.
	farewell = 1<<32 - 1
)

// A Conn is one end of a stream. Its reader must keep up: what arrives waits in memory.
type Conn struct {
	lease time.Duration
	// broken, if set, is called each time that a carrier breaks, with what is left of the lease.
	broken func(*patience)

	mu      sync.Mutex
	changed sync.Cond
	carrier net.Conn
	// kept holds the bytes from offset acknowledged on, of which those before sent are on their way.
	kept               []byte
	acknowledged, sent uint64
	inbox              bytes.Buffer
	received, reported uint64
	beatDue, closing   bool
	carriers           int
	// lastRan is when this process was last seen to run, and woke when that followed a suspension.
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
			case <-time.After(beatPeriod):
				c.update(func() {
					c.beatDue = true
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
	for c.err == nil && len(c.kept) >= window {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.kept = append(c.kept, data...)
	c.changed.Broadcast()
	return len(data), nil
}

// Close gives what has been written a moment to arrive, and ends the stream.
func (c *Conn) Close() error {
	c.update(func() { c.closing = true })
	select {
	case <-c.done:
	case <-time.After(beatPeriod):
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

// noteRunning, end and detach need the lock.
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
	if old := c.carrier; old != nil {
		c.carrier = nil
		go func() { _ = old.Close() }() // TLS waits to say goodbye
	}
}

// attach goes on over carrier, from the last byte that the peer has.
func (c *Conn) attach(carrier net.Conn, peerHas uint64) (err error) {
	c.update(func() {
		if c.carrier != carrier {
			c.detach()
		}
		if err = errors.Join(c.err, c.acknowledge(peerHas)); err != nil {
			return
		}
		c.carrier, c.sent = carrier, peerHas
		c.carriers++
		go func() {
			c.lose(carrier, listen(carrier, func(from io.Reader) error { return c.receive(carrier, from) }))
		}()
		go c.send(carrier)
	})
	return err
}

func (c *Conn) acknowledge(peerHas uint64) error {
	if peerHas < c.acknowledged || peerHas-c.acknowledged > uint64(len(c.kept)) {
		return errors.New("the peer has lost count")
	}
	c.kept, c.acknowledged = c.kept[peerHas-c.acknowledged:], peerHas
	return nil
}

// lose gives a new carrier the length of the lease to come.
func (c *Conn) lose(carrier net.Conn, err error) {
	cause := errors.New("its connection closed")
	if errors.Is(err, os.ErrDeadlineExceeded) {
		cause = fmt.Errorf("it was silent for %s", SilenceLimit)
	}
	c.update(func() {
		if c.carrier != carrier {
			return
		}
		if c.detach(); c.lease == 0 || c.closing {
			c.end(cause)
			return
		}
		last, lease := c.carriers, &patience{limit: c.lease}
		if c.noteRunning(); time.Since(c.woke) < wakeGrace {
			lease.limit += wakeGrace
		}
		go func() {
			lease.runsOut(c.done)
			c.update(func() {
				if c.carriers == last {
					c.end(fmt.Errorf("%w, and it was not back within %s", cause, c.lease))
				}
			})
		}()
		if c.broken != nil {
			go c.broken(lease)
		}
	})
}

// send leaves a failure to receive, which may still have the peer's last words to read.
func (c *Conn) send(carrier net.Conn) {
	for record := []byte{}; ; {
		c.mu.Lock()
		unsent := func() []byte { return c.kept[c.sent-c.acknowledged:] }
		for c.carrier == carrier && len(unsent()) == 0 && !c.closing && !c.beatDue && c.received-c.reported < window/8 {
			c.changed.Wait()
		}
		if c.carrier != carrier {
			c.mu.Unlock()
			return
		}
		chunk := unsent()[:min(len(unsent()), chunkSize)]
		length := uint32(len(chunk))
		if length == 0 && c.closing {
			length = farewell
		}
		record = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(record[:0], c.received), length)
		c.sent, c.reported, c.beatDue = c.sent+uint64(len(chunk)), c.received, false
		c.mu.Unlock()
		record = append(record, chunk...)
		if _, err := carrier.Write(record); err != nil || length == farewell {
			return
		}
	}
}

func (c *Conn) receive(carrier net.Conn, from io.Reader) (err error) {
	in, head, chunk := bufio.NewReader(from), make([]byte, recordHead), make([]byte, chunkSize)
	for err == nil {
		if _, err := io.ReadFull(in, head); err != nil {
			return err
		}
		peerHas, length := binary.LittleEndian.Uint64(head), binary.LittleEndian.Uint32(head[8:])
		if length == farewell {
			c.update(func() { c.end(io.EOF) })
			return io.EOF
		} else if length > chunkSize {
			return errors.New("a record is too long")
		}
		if _, err := io.ReadFull(in, chunk[:length]); err != nil {
			return err
		}
		c.update(func() {
			if c.carrier != carrier || peerHas > c.sent {
				err = net.ErrClosed
			} else if err = c.acknowledge(peerHas); err == nil {
				c.inbox.Write(chunk[:length])
				c.received += uint64(length)
			}
		})
	}
	return err
}
