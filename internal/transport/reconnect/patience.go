package reconnect

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

// tick is the most that a time in which this process did not run can count for.
const tick = beatPeriod / 2

// A patience is a time limit that passes only while this process runs. After a scheduler has
// suspended a whole job, no peer in it is to blame for the time that has gone by.
type patience struct {
	limit time.Duration
	used  atomic.Int64
}

// renew starts the limit again.
func (p *patience) renew() { p.used.Store(0) }

// runsOut waits until it has, or reports false once stop is closed.
func (p *patience) runsOut(stop <-chan struct{}) bool {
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

// listen calls read with the carrier, whose reads fail once it has brought nothing for SilenceLimit.
func listen(carrier net.Conn, read func(io.Reader) error) error {
	// The first tick after a renewal is only a part of one.
	in, stop := &attentive{carrier, &patience{limit: SilenceLimit + tick}}, make(chan struct{})
	defer close(stop)
	go func() {
		if in.silence.runsOut(stop) {
			_ = carrier.SetReadDeadline(time.Now()) // the read fails too
		}
	}()
	return read(in)
}

type attentive struct {
	carrier net.Conn
	silence *patience
}

func (a *attentive) Read(data []byte) (int, error) {
	defer a.silence.renew()
	return a.carrier.Read(data)
}
