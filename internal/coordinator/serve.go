package coordinator

import (
	"bufio"
	"log"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/wire"
	"github.com/corral-ml/corral/spec"
)

// silenceLimit is how long a connection may stay silent before it has joined.
const silenceLimit = 30 * time.Second

// A link is one agent's connection.
type link struct {
	conn   net.Conn
	orders *wire.Sender[Order]
	id     ReplicaID
	joined bool
}

// An arrival is a report, or with none the end of its link.
type arrival struct {
	link   *link
	report *Report
}

// Serve drives machine until its job has ended. Agents connect to listener, as do
// those who want a pool's head, whose connections go to pool.
func Serve(listener net.Listener, machine *Machine, store journal.Store, pool chan<- net.Conn) {
	defer listener.Close()
	arrivals, done := make(chan arrival), make(chan struct{})
	defer close(done)
	go accept(listener, arrivals, pool, done)

	links := map[ReplicaID]*link{}
	for !machine.Ended() {
		var due <-chan time.Time
		if deadline := machine.Deadline(); !deadline.IsZero() {
			due = time.After(time.Until(deadline))
		}
		var actions Actions
		select {
		case <-due:
			actions = machine.Tick(time.Now())
		case a := <-arrivals:
			if report, admitted := admit(machine, links, a); admitted {
				actions = machine.Handle(time.Now(), a.link.id, report)
			}
		}
		for _, event := range actions.Events {
			if err := store.Append(event); err != nil {
				log.Printf("write the journal: %v", err) // a full disk must not end the training
			}
		}
		for _, dispatch := range actions.Orders {
			links[dispatch.To].orders.Send(dispatch.Order)
		}
	}
}

// admit returns what an arrival means to the machine. It drops a link that does
// not open by joining as an expected replica.
func admit(machine *Machine, links map[ReplicaID]*link, a arrival) (Report, bool) {
	l := a.link
	switch {
	case l.joined && links[l.id] != l: // its replica has been replaced
	case l.joined && a.report == nil:
		return Report{Lost: &spec.Failure{
			Reason: spec.ReasonNodeLost, Role: l.id.Role, Replica: l.id.Replica, ExitCode: 1, Message: "was lost: its agent died",
		}}, true
	case l.joined:
		return *a.report, true
	case a.report != nil && a.report.Ping:
		go l.orders.Send(Order{Pong: true})
		return Report{}, false
	case a.report != nil && a.report.Join != nil && machine.Expects(a.report.Join.ID):
		l.id, l.joined = a.report.Join.ID, true
		links[l.id] = l
		_ = l.conn.SetDeadline(time.Time{})
		return *a.report, true
	}
	_ = l.conn.Close()
	return Report{}, false
}

func accept(listener net.Listener, arrivals chan<- arrival, pool chan<- net.Conn, done <-chan struct{}) {
	deliver := func(a arrival) {
		select {
		case arrivals <- a:
		case <-done:
		}
	}
	wire.Accept(listener, func(conn net.Conn) {
		_ = conn.SetDeadline(time.Now().Add(silenceLimit))
		in := bufio.NewReader(conn)
		if handOver(conn, in, pool, done) {
			return
		}
		defer conn.Close()
		l := &link{conn: conn, orders: wire.NewSender[Order](conn)}
		for report := range wire.Receive[Report](in) {
			deliver(arrival{l, &report})
		}
		deliver(arrival{link: l})
	})
}
