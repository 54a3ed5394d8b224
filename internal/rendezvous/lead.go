package rendezvous

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/poll"
	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/internal/wire"
)

type leader struct {
	*node
	listener net.Listener
	// gathered is closed once there are enough nodes, and over ends with this node's agent.
	gathered chan struct{}
	over     context.Context

	mu     sync.Mutex
	guests []*guest
	begun  bool
}

type guest struct {
	greeting
	replica int
}

func (n *node) lead(gathering context.Context, listener net.Listener) (err error) {
	over, end := context.WithCancel(context.Background())
	l := &leader{node: n, listener: listener, gathered: make(chan struct{}), over: over}
	go wire.Accept(listener, l.serve)
	if n.least() > 1 {
		n.Notice(fmt.Sprintf("waiting at port %s for %s", n.Port, units.Count(n.least()-1, "more node")))
	}
	l.locked(l.begin)
	select {
	case <-l.gathered:
		err = n.RunReplica(0, cmp.Or(n.Address, n.Host), nil)
	case <-gathering.Done():
		l.locked(func() {
			err = fmt.Errorf("only %d of %d nodes came to %s within %s; %w", len(l.guests)+1, n.least(), n.endpoint(), time.Duration(n.Limit), context.Cause(gathering))
		})
	}
	_ = listener.Close()
	end()
	leaving, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	for pacer, left := new(poll.Pacer), 1; left > 0 && pacer.Wait(leaving, false) == nil; {
		l.locked(func() { left = len(l.guests) })
	}
	return err
}

func (l *leader) locked(act func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	act()
}

// admit returns why a guest cannot join, if it cannot.
func (l *leader) admit(g *guest) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch twin := slices.IndexFunc(l.guests, func(other *guest) bool { return other.Rank == g.Rank }); {
	case g.Terms != l.terms():
		return fmt.Sprintf("it has %s, and this node has %s; give every node the same flags, and each job a port of its own", l.terms(), g.Terms)
	case l.Static && twin >= 0:
		return fmt.Sprintf("--node-rank %d is taken, by %s; give each node its own", g.Rank, l.guests[twin].Hostname)
	case len(l.guests)+1 == l.role.NumReplicas || l.begun && !l.Record.App.Elastic():
		return fmt.Sprintf("it has its %d nodes already", l.role.NumReplicas)
	}
	l.guests = append(l.guests, g)
	l.begin()
	return ""
}

// begin gives each guest a replica, once there are enough of them. The same nodes then always get the same ranks.
func (l *leader) begin() {
	if !l.begun && len(l.guests)+1 < l.least() {
		return
	}
	slices.SortStableFunc(l.guests, func(a, b *guest) int { return cmp.Or(a.Rank-b.Rank, cmp.Compare(a.Hostname, b.Hostname)) })
	taken := map[int]bool{0: true}
	for _, g := range l.guests {
		taken[g.replica] = true
	}
	free := 0
	for _, g := range l.guests {
		for taken[free] {
			free++
		}
		if g.replica == 0 && l.Static {
			g.replica = g.Rank
		} else if g.replica == 0 {
			g.replica, taken[free] = free, true
		}
	}
	if !l.begun {
		l.begun = true
		close(l.gathered)
	}
}

func (l *leader) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(greetingLimit))
	in, out := wire.Receive[greeting](conn), wire.NewSender[message](conn)
	hello, greeted := <-in
	if !greeted {
		return
	}
	g := &guest{greeting: hello}
	if refusal := l.admit(g); refusal != "" {
		l.Notice(fmt.Sprintf("%s was told that this node cannot take it: %s", g.Hostname, refusal))
		out.Send(message{Refusal: refusal})
		return
	}
	defer l.locked(func() { l.guests = slices.DeleteFunc(l.guests, func(other *guest) bool { return other == g }) })
	_ = conn.SetDeadline(time.Time{})
	wire.WatchPeer(conn)
	select {
	case <-in: // it has left
		return
	case <-l.over.Done():
		out.Send(message{Refusal: "it has stopped waiting for the other nodes"})
		return
	case <-l.gathered:
	}
	key, _ := os.ReadFile(l.Dir.Key()) // the guest's agent says if it is no key
	out.Send(message{Welcome: &welcome{g.replica, key, l.Record.Handle.ID, l.Record.Submitted, l.Record.Dir, l.Address}})
	l.relay(in, out)
}

// relay sends the coordinator's port and journal, until the guest has left or there is no more to send.
func (l *leader) relay(in <-chan greeting, out *wire.Sender[message]) {
	const period = 50 * time.Millisecond
	var port string
	for reader, ticks := (journal.Reader{Path: l.Dir.Journal(0)}), time.Tick(period); ; {
		last := l.over.Err() != nil
		if port == "" {
			address, _ := os.ReadFile(l.Dir.Address(0)) // it may be yet to come
			if _, port, _ = net.SplitHostPort(string(address)); port != "" {
				out.Send(message{Port: port})
			}
		}
		events, _ := reader.Next() // this node's own status reports any damage
		for _, event := range events {
			if event.Kind == journal.Ended {
				_ = l.listener.Close() // or the guest's next job could meet this one
			}
			out.Send(message{Event: &event})
		}
		if last {
			return
		}
		select {
		case <-in:
			return
		case <-ticks:
		}
	}
}
