package supervise

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"syscall"

	"github.com/corral-ml/corral/internal/supervise/warm"
)

// An Inbox holds the events that Python processes send from corral._rank.events. They stay in the kernel until they
// are drained, so a reader that drains after an exit has seen all that the process sent.
type Inbox struct {
	raw   syscall.RawConn
	ready chan struct{}
}

// An Event is one message from a Python process. Its Kind says what the Fields mean.
type Event struct {
	PID    int
	Kind   string
	Fields [4]string
}

// Write returns the change to the environment that the event tells of, if it tells of one. mask hides secrets.
func (e Event) Write(mask func(string) string) (write warm.Write, ok bool) {
	if e.Kind != "write" {
		return write, false
	}
	return warm.Write{Name: e.Fields[0], How: e.Fields[1], Where: e.Fields[2], Value: mask(e.Fields[3])}, true
}

// OpenInbox listens at path until this process exits.
func OpenInbox(path string) (*Inbox, error) {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	in := &Inbox{raw: raw, ready: make(chan struct{})}
	go func() {
		pending := func(fd uintptr) bool {
			_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			return !errors.Is(err, syscall.EAGAIN)
		}
		for raw.Read(pending) == nil {
			in.ready <- struct{}{}
		}
	}()
	return in, nil
}

// Ready receives while there are events to drain.
func (in *Inbox) Ready() <-chan struct{} { return in.ready }

// Drain returns the events that have arrived, without waiting.
func (in *Inbox) Drain() (events []Event) {
	_ = in.raw.Control(func(fd uintptr) { // the socket is never closed
		for buffer := make([]byte, 4096); ; {
			n, err := syscall.Read(int(fd), buffer)
			if err != nil {
				return
			}
			var e Event
			if parts := strings.SplitN(string(buffer[:n]), "\x00", 2+len(e.Fields)); len(parts) >= 2 {
				e.PID, _ = strconv.Atoi(parts[0])
				e.Kind = parts[1]
				copy(e.Fields[:], parts[2:])
				events = append(events, e)
			}
		}
	})
	return events
}
