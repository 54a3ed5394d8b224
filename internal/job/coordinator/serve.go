package coordinator

import (
	"bufio"
	"log"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/training/ranksync"
	"github.com/corral-ml/corral/internal/transport/queue"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

const (
	// silenceLimit is how long a connection may stay silent before it has joined.
	silenceLimit = 30 * time.Second
	// backlog is the most reports that share a Tick.
	backlog = 4096
)

// A link is one agent's connection, or a client's.
type link struct {
	conn net.Conn
	// orders waits to be sent, so that an agent that does not read holds up no other.
	orders *queue.Queue[Order]
	// sent is closed once the last of them has gone.
	sent   chan struct{}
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
	store   *journal.Writer
	saves   *savesFile
	hub     *ranksync.Service
	links   map[ReplicaID]*link
	// clients holds those who wait for a survey, by its id.
	clients map[int]*link
	// behind says that the machine has taken reports since its last Tick.
	behind bool
	due    *time.Timer
}

// Records are where a coordinator writes.
type Records struct {
	Journal   *journal.Writer
	SavesFile string
}

// Serve drives machine until its job has ended and the agents have been told. Agents and clients
// connect to listener, as do those who want a pool's head, whose connections go to pool.
func Serve(listener net.Listener, machine *Machine, records Records, training *ranksync.Service, pool chan<- net.Conn) {
	arrivals, done := make(chan arrival, backlog), make(chan struct{})
	go accept(listener, arrivals, pool, done)

	s := &server{
		machine: machine, store: records.Journal, saves: openSavesFile(records.SavesFile), hub: training,
		links: map[ReplicaID]*link{}, clients: map[int]*link{}, due: time.NewTimer(0),
	}
	for !machine.Ended() {
		select {
		case <-s.due.C:
			s.behind = true
		case a := <-arrivals:
			s.admit(a)
			for range len(arrivals) {
				s.admit(<-arrivals)
			}
		}
		s.catchUp()
	}
	close(done)
	_ = listener.Close()
	for _, l := range s.links {
		l.orders.Close()
	}
	for _, l := range s.links {
		<-l.sent
	}
}

func (s *server) catchUp() {
	if !s.behind {
		return
	}
	s.behind = false
	s.carryOut(s.machine.Tick(time.Now()))
	if deadline := s.machine.Deadline(); deadline.IsZero() {
		s.due.Stop()
	} else {
		s.due.Reset(time.Until(deadline))
	}
}

func (s *server) carryOut(actions Actions) {
	if actions.Saves != nil {
		s.saves.put(*actions.Saves)
	}
	for _, event := range actions.Events {
		if event.Kind == journal.Ended {
			s.saves.close() // the next life may begin once the ending is there
		}
		if err := s.store.Append(event); err != nil {
			log.Printf("write the journal: %v", err)
		}
	}
	for _, dispatch := range actions.Orders {
		s.links[dispatch.To].orders.Put(dispatch.Order)
	}
	for _, survey := range actions.Dumps {
		s.clients[survey.ID].orders.Put(Order{Dump: &survey})
		delete(s.clients, survey.ID)
	}
}

func (s *server) tell(from ReplicaID, report Report) {
	s.machine.take(time.Now(), from, report)
	s.carryOut(s.machine.flush())
	s.behind = true
}

// admit passes an arrival on. It drops a link that is neither a client's nor an expected replica's.
func (s *server) admit(a arrival) {
	l, report := a.link, a.report
	if report == nil || report.Call == nil && !s.machine.routine(*report) {
		s.catchUp()
		defer s.catchUp()
	}
	switch {
	case l.joined && s.links[l.id] != l: // its replica has been replaced
		go l.conn.Close() //nolint:errcheck // it may wait for a write
	case l.joined && report == nil:
		failure := l.id.failure(spec.ReasonNodeLost, "was lost: its agent died, or its machine no longer answers")
		s.tell(l.id, Report{Lost: &failure})
	case l.joined && report.Call != nil:
		go func() { l.orders.Put(Order{Answer: new(s.hub.Answer(*report.Call))}) }()
	case l.joined:
		s.tell(l.id, *report)
	case report == nil:
	case report.Join != nil && !s.machine.Ended() && s.machine.Expects(report.Join.ID):
		l.id, l.joined = report.Join.ID, true
		s.links[l.id] = l
		_ = l.conn.SetDeadline(time.Time{})
		wire.WatchPeer(l.conn)
		s.tell(l.id, *report)
	case report.Dump != nil:
		id, actions := s.machine.DumpStacks(time.Now(), report.Dump.AllThreads)
		s.clients[id], s.behind = l, true
		s.carryOut(actions)
	case report.Ping || report.TimeLimit || report.Signal != "" || report.Abort != nil:
		l.orders.Put(Order{Pong: true})
		l.orders.Close()
		<-l.sent // the request may end this process
		_ = l.conn.Close()
		s.tell(s.machine.host().ID, *report)
	default:
		_ = l.conn.Close()
	}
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
		l := &link{conn: conn, orders: queue.New[Order](), sent: make(chan struct{})}
		defer conn.Close()
		defer l.orders.Close()
		go func() {
			l.orders.Each(wire.NewSender[Order](conn).Send)
			close(l.sent)
		}()
		for report := range wire.Receive[Report](in) {
			deliver(arrival{l, &report})
		}
		deliver(arrival{link: l})
	})
}
