package reconnect

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

// tick is the step of a runTimer. A suspension of this process, however long, counts as one tick.
const tick = heartbeatPeriod / 2

// A runTimer counts only the time during which this process runs. When a scheduler suspends a whole job, the time
// that passes must not count against any peer.
type runTimer struct {
	limit time.Duration
	used  atomic.Int64
}

// reset starts the limit again.
func (p *runTimer) reset() { p.used.Store(0) }

// expires waits until the limit is reached and reports true, or reports false once stop is closed.
func (p *runTimer) expires(stop <-chan struct{}) bool {
	for step := min(p.limit, tick); ; {
		select {
		case <-stop:
			return false
		case <-time.After(step):
		}
		if time.Duration(p.used.Add(int64(step))) >= p.limit {
			return true
		}
	}
}

// readWithTimeout calls read with a reader of the socket that fails after SilenceLimit without data.
func readWithTimeout(socket net.Conn, read func(io.Reader) error) error {
	// The first tick after a reset is only part of a tick, so one is added.
	in, stop := &timedReader{socket, &runTimer{limit: SilenceLimit + tick}}, make(chan struct{})
	defer close(stop)
	go func() {
		if in.silence.expires(stop) {
			_ = socket.SetReadDeadline(time.Now()) // if this fails, so does the read
		}
	}()
	return read(in)
}

type timedReader struct {
	socket  net.Conn
	silence *runTimer
}

func (a *timedReader) Read(data []byte) (int, error) {
	defer a.silence.reset()
	return a.socket.Read(data)
}
