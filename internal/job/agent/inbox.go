package agent

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// An inbox holds the messages of corral._rank.events. They stay in the kernel until
// drained, so one sent before an exit is always seen before that exit is judged.
type inbox struct {
	raw syscall.RawConn
	// ready receives while there is something to drain.
	ready chan struct{}
}

type message struct {
	pid    int
	kind   string
	fields [4]string
}

func openInbox(path string) (*inbox, error) {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	in := &inbox{raw: raw, ready: make(chan struct{})}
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

func (in *inbox) drain() (messages []message) {
	_ = in.raw.Control(func(fd uintptr) { // the socket is never closed
		for buffer := make([]byte, 4096); ; {
			n, err := syscall.Read(int(fd), buffer)
			if err != nil {
				return
			}
			var m message
			if parts := strings.SplitN(string(buffer[:n]), "\x00", 2+len(m.fields)); len(parts) >= 2 {
				m.pid, _ = strconv.Atoi(parts[0])
				m.kind = parts[1]
				copy(m.fields[:], parts[2:])
				messages = append(messages, m)
			}
		}
	})
	return messages
}
