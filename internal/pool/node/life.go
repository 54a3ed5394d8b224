package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/host/fdlimit"
	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/credential"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/spec"
)

const (
	// exitGrace is how long an actor that is no longer wanted has to reach its exit handlers, and to exit after them.
	exitGrace = time.Second
	// exitCost is well over the CPU time that an interpreter takes to exit.
	exitCost = 50 * time.Millisecond
	// unsentOutput is how much output may wait for the head before its writers do.
	unsentOutput = 4 << 20
)

// A life is one process of an actor, and all that it starts.
type life struct {
	crew *crew
	protocol.Life
	id, actorID uint64
	actor       protocol.Actor
	process     atomic.Pointer[started]
	output      atomic.Pointer[logs.Capture]

	// asked ends when it should exit, and forced when it must.
	asked, forced context.Context
	ask, force    context.CancelFunc
	overdue       atomic.Bool
	// exiting is set while its exit handlers run.
	exiting atomic.Bool
	// ending is the first known reason for its end.
	ending atomic.Pointer[protocol.Message]
	// talking is held while the process's connection may have something to read.
	talking sync.Mutex
}

type started struct {
	*process.Child
	// forker is nil after a cold start.
	forker *warm.Forker
}

func newLife(c *crew, start protocol.Message) *life {
	l := &life{crew: c, Life: *start.Life, id: start.Client, actorID: start.ID, actor: *start.Actor}
	l.forced, l.force = context.WithCancel(context.Background())
	l.asked, l.ask = context.WithCancel(l.forced)
	return l
}

func (l *life) stop(why *protocol.Fault, gently bool) {
	l.ending.CompareAndSwap(nil, &protocol.Message{Fault: why})
	if l.ask(); gently {
		go l.forceLater()
	} else {
		l.force()
	}
}

// forceLater ends the grace, which is longer when many actors must share the CPUs to exit.
func (l *life) forceLater() {
	time.Sleep(exitGrace)
	if l.forced.Err() != nil {
		return
	}
	others := slices.DeleteFunc(l.crew.all(), func(other *life) bool { return other == l || other.asked.Err() == nil })
	time.Sleep(time.Duration(len(others)) * exitCost / time.Duration(runtime.GOMAXPROCS(0)))
	for waited := time.Duration(0); l.exiting.Load() && waited < protocol.ExitLimit && l.forced.Err() == nil && l.crew.ctx.Err() == nil; waited += exitGrace {
		if time.Sleep(exitGrace); !l.exiting.Load() {
			time.Sleep(exitGrace)
		}
	}
	l.overdue.Store(true)
	l.force()
}

func (l *life) notify(format string, args ...any) {
	text := fmt.Sprintf("actor %d (%s): %s", l.Number, l.actor.Face.Class, fmt.Sprintf(format, args...))
	l.crew.node.toHead.Put(protocol.Message{Op: protocol.Notice, Client: l.id, Text: text})
}

// run returns how the life ended, once all its processes are gone.
func (l *life) run() protocol.Message {
	defer l.force()
	failed := func(err error) protocol.Message {
		fault := protocol.Death(spec.ReasonStart, "could not start: %v", fdlimit.Explain(err))
		return *cmp.Or(l.ending.Load(), &protocol.Message{Fault: fault})
	}
	devices, err := l.crew.gpus.acquire(l.asked, l.GPUs, func() { l.notify("waiting for GPUs that other Corral jobs hold") })
	if err != nil {
		return failed(err)
	}
	defer l.crew.gpus.release(l.GPUs)
	output, err := l.crew.Recorder.Capture(l.Attempt, l.Number)
	if err != nil {
		return failed(err)
	}
	defer output.Close()
	output.Tap(fmt.Sprintf("[%s %d] ", l.actor.Face.Class, l.Number), toDriver{l, false}, toDriver{l, true})
	l.output.Store(output)
	kernelKills := memory.KernelKills()
	p, err := l.start(output, devices)
	if err != nil {
		return failed(err)
	}
	l.process.Store(p)
	l.crew.watchMemory(l)
	select {
	case <-p.Done():
	case <-l.forced.Done():
		if l.overdue.Load() {
			l.notify("it was no longer wanted, and was killed since it was slow to exit")
		}
	}
	l.crew.sweep(l)
	exit := p.Wait()
	_ = os.Remove(protocol.SocketOf(l.crew.Socket, l.id)) // it may not have got that far
	l.talking.Lock()
	defer l.talking.Unlock()
	if ending := l.ending.Load(); ending != nil {
		return *ending
	}
	account := cause.Account{Exit: &exit, KernelKilled: exit.Signal != 0 && memory.KernelKills() > kernelKills}
	account.Stdout, account.Stderr = output.Tails()
	failure := account.Evidence().Failure
	fault := protocol.Death(failure.Reason, "%s", failure.Message)
	fault.Traceback = strings.Join(failure.Output, "\n")
	return protocol.Message{Fault: fault}
}

func (l *life) start(output *logs.Capture, devices []string) (*started, error) {
	e, err := l.crew.environment(l.asked, l.Environment)
	if err != nil {
		return nil, err
	}
	l.crew.Recorder.Mask(credential.MasksIn(e.Env))
	own := process.Env{protocol.LifeVariable: strconv.FormatUint(l.id, 10), gpu.VisibleVariable: strings.Join(devices, ",")}
	return e.start(l.asked, l.actor, warm.Worker{Env: own, Output: output})
}

// flush passes on what the process has written so far, and says so.
func (l *life) flush() {
	if output := l.output.Load(); output != nil {
		output.Tails()
	}
	l.crew.node.toHead.Put(protocol.Message{Op: protocol.Flush, Client: l.id})
}

// A toDriver passes one of an actor's streams to its driver.
type toDriver struct {
	life   *life
	stderr bool
}

func (t toDriver) Write(lines []byte) (int, error) {
	n := t.life.crew.node
	for n.unsent.Load() > unsentOutput && n.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	for part := range slices.Chunk(bytes.Clone(lines), frame.InlineLimit) {
		n.unsent.Add(int64(len(part)))
		n.toHead.Put(protocol.Message{Op: protocol.Output, Client: t.life.id, Flag: t.stderr, Payload: frame.Payload{Inline: part}})
	}
	return len(lines), nil
}

// converse gives the process its constructor, and hears how that went.
func (l *life) converse(conn *frame.Conn, first protocol.Message) {
	l.talking.Lock()
	defer l.talking.Unlock()
	defer context.AfterFunc(l.asked, conn.CloseWrite)()
	defer context.AfterFunc(l.forced, conn.Close)()
	work := l.crew.node.object(l.actorID)
	if work.Fault != nil {
		l.stop(protocol.Death(spec.ReasonStart, "could not get its arguments: %v", work.Fault), false)
		return
	}
	work.Actor, work.Socket = &l.actor, protocol.SocketOf(l.crew.Socket, l.id)
	_ = conn.Send(first.Reply(work).Frame()) // a failure shows as its exit
	work.Close()
	for {
		m, err := protocol.Receive(conn)
		if err != nil {
			return
		}
		if m.Segment != nil {
			m.Close()
			m.Payload = frame.Payload{}
		}
		switch {
		case m.Op == protocol.Started:
			l.crew.node.toHead.Put(protocol.Message{Op: protocol.Started, Client: l.id, Face: m.Face})
		case m.Op == protocol.Exiting:
			l.exiting.Store(m.Flag)
		case m.Fault != nil:
			m.Fault.Kind, m.Fault.Reason, m.Fault.Message = protocol.Dead, string(spec.ReasonStart), "could not start: "+m.Fault.Message
			// The pool stores its dead actors' causes.
			m.Fault.Message, m.Fault.Traceback = l.crew.Recorder.Masked(m.Fault.Message), l.crew.Recorder.Masked(m.Fault.Traceback)
			l.ending.CompareAndSwap(nil, &protocol.Message{Fault: m.Fault, Payload: m.Payload})
			l.stop(nil, true)
		}
	}
}
