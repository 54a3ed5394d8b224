package rendezvous

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/job/agent"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

func (n *node) follow(gathering context.Context) error {
	n.Notice("joining the first node at " + n.endpoint())
	conn, err := n.dial(gathering)
	if err != nil {
		return err
	}
	defer conn.Close()
	wire.WatchPeer(conn)
	wire.NewSender[greeting](conn).Send(greeting{n.terms(), n.hostname, n.Rank})
	in := wire.Receive[message](conn)
	first := message{Absent: "the first node has not said which"}
	for first.Absent != "" {
		select {
		case first = <-in:
		case <-gathering.Done():
			return fmt.Errorf("the other nodes did not all come to %s within %s: %s; %w",
				n.endpoint(), time.Duration(n.Limit), first.Absent, context.Cause(gathering))
		}
	}
	if first.Welcome == nil {
		return fmt.Errorf("the first node, at %s, did not take this one: %s", n.endpoint(), cmp.Or(first.Refusal, "it has gone"))
	}
	return n.takePart(*first.Welcome, in)
}

func (n *node) dial(gathering context.Context) (net.Conn, error) {
	var last error
	for pacer := new(poll.Pacer); ; {
		ctx, cancel := context.WithTimeout(gathering, greetingLimit)
		conn, err := n.key.Dial(ctx, n.endpoint())
		switch cancel(); {
		case err == nil:
			return conn, nil
		case errors.As(err, new(*tls.CertificateVerificationError)):
			return nil, fmt.Errorf("whoever listens at %s has another secret; %s", n.endpoint(), secretRemedy)
		case errors.As(err, new(tls.RecordHeaderError)):
			return nil, fmt.Errorf("another program listens at %s; use corral torchrun on every node, and a port that is free", n.endpoint())
		case gathering.Err() == nil || last == nil:
			last = err
		}
		if pacer.Wait(gathering, false) != nil {
			return nil, fmt.Errorf("no first node answered at %s within %s (%s); %w", n.endpoint(), time.Duration(n.Limit), last.Error(), context.Cause(gathering))
		}
	}
}

// takePart runs this node's replica, and keeps a copy of the job's journal, which it sees to an ending.
func (n *node) takePart(w welcome, in <-chan message) error {
	copied, err := journal.Create(n.Dir.Journal(0))
	if err = cmp.Or(err, atomicfile.Publish(n.Dir.Key(), w.Key)); err != nil {
		return err
	}
	defer copied.Close()
	n.Record.Handle.ID, n.Record.Submitted, n.Record.Request.StorageRoot = w.JobID, w.Submitted, w.Dir
	// The first node may know itself as localhost, so the ranks reach it as this node has.
	n.Record.App.Roles[0].Metadata[agent.MasterKey] = cmp.Or(w.Address, n.Host)
	lost := &spec.Failure{Reason: spec.ReasonNodeLost, Role: n.role.Name, Hostname: n.Host, ExitCode: 1, Message: "was lost: it was the first node, and no longer answers"}
	own := &spec.Failure{
		Reason: spec.ReasonPreempted, Role: n.role.Name, Replica: w.Replica, Hostname: n.hostname, ExitCode: 143, Signal: "SIGTERM", Message: "was told to leave: its corral torchrun was stopped",
	}
	aborts, stop, done := make(chan *spec.Failure, 2), make(chan struct{}), make(chan struct{})
	defer context.AfterFunc(n.Cancelled, func() { aborts <- own })()
	var ended bool
	go func() {
		defer close(done)
		if ended = n.copyJournal(in, stop, copied); !ended {
			aborts <- lost
		}
	}()
	if err := n.RunReplica(w.Replica, cmp.Or(n.Address, n.hostname), aborts); err != nil {
		return err
	}
	ending, wait := journal.Event{Kind: journal.Ended, State: spec.Failed, Failure: lost}, farewell
	if n.Cancelled.Err() != nil && n.Record.App.Elastic() { // the others go on
		wait = 0
	}
	select {
	case <-done:
	case <-time.After(wait):
		close(stop)
		<-done
		ending.Failure = &spec.Failure{
			Reason: spec.ReasonNodeLost, Role: n.role.Name, Replica: w.Replica, Hostname: n.hostname, ExitCode: 1, Message: "was lost: its agent has ended before the job",
		}
	}
	if ending.Time = time.Now(); n.Cancelled.Err() != nil {
		ending.State, ending.Failure = spec.Cancelled, nil
	}
	if ended {
		return nil
	}
	return copied.Append(ending)
}

// copyJournal reports whether it has copied an ending.
func (n *node) copyJournal(in <-chan message, stop <-chan struct{}, copied *journal.Writer) (ended bool) {
	for !ended {
		var err error
		select {
		case <-stop:
			return false
		case m, open := <-in:
			switch {
			case !open:
				return false
			case m.Port != "":
				err = atomicfile.Publish(n.Dir.Address(0), []byte(net.JoinHostPort(n.Host, m.Port)))
			case m.Event != nil:
				err, ended = copied.Append(*m.Event), m.Event.Kind == journal.Ended
			}
		}
		if err != nil {
			log.Printf("keep what the first node says: %v", err) // a full disk must not end the training
		}
	}
	return true
}
