package coordinator

import (
	"bufio"
	"log"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/hub"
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

type server struct {
	machine *Machine
	hub     *hub.Hub
	links   map[ReplicaID]*link
	// clients holds those who wait for a survey, by its id.
	clients map[int]*link
}

// Serve drives machine until its job has ended. Agents and clients connect to listener, as do
// those who want a pool's head, whose connections go to pool.
func Serve(listener net.Listener, machine *Machine, store journal.Store, training *hub.Hub, pool chan<- net.Conn) {
	defer listener.Close()
	arrivals, done := make(chan arrival), make(chan struct{})
	defer close(done)
	go accept(listener, arrivals, pool, done)

	s := server{machine: machine, hub: training, links: map[ReplicaID]*link{}, clients: map[int]*link{}}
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
			actions = s.admit(a)
		}
		for _, event := range actions.Events {
			if err := store.Append(event); err != nil {
				log.Printf("write the journal: %v", err) // a full disk must not end the training
			}
		}
		for _, dispatch := range actions.Orders {
			s.links[dispatch.To].orders.Send(dispatch.Order)
		}
		for _, survey := range actions.Surveys {
			go s.clients[survey.ID].orders.Send(Order{Survey: &survey})
			delete(s.clients, survey.ID)
		}
	}
}

// admit passes an arrival on. It drops a link that is neither a client's nor an expected replica's.
func (s server) admit(a arrival) (actions Actions) {
	l, report, now := a.link, a.report, time.Now()
	switch {
	case l.joined && s.links[l.id] != l: // its replica has been replaced
	case l.joined && report == nil:
		return s.machine.Handle(now, l.id, Report{Lost: &spec.Failure{
			Reason: spec.ReasonNodeLost, Role: l.id.Role, Replica: l.id.Replica, ExitCode: 1, Message: "was lost: its agent died, or its machine no longer answers",
		}})
	case l.joined && report.Call != nil:
		go func() { l.orders.Send(Order{Answer: new(s.hub.Answer(*report.Call))}) }()
		return actions
	case l.joined:
		return s.machine.Handle(now, l.id, *report)
	case report == nil:
	case report.Join != nil && s.machine.Expects(report.Join.ID):
		l.id, l.joined = report.Join.ID, true
		s.links[l.id] = l
		_ = l.conn.SetDeadline(time.Time{})
		wire.WatchPeer(l.conn)
		return s.machine.Handle(now, l.id, *report)
	case report.Survey != nil:
		id, actions := s.machine.Survey(now, report.Survey.AllThreads)
		s.clients[id] = l
		return actions
	case report.Ping || report.Signal != "" || report.Abort != nil:
		l.orders.Send(Order{Pong: true})
		return s.machine.Handle(now, s.machine.replicas[0].ID, *report)
	}
	_ = l.conn.Close()
	return actions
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
