package rendezvous

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/transport/wire"
)

const relayPeriod = 50 * time.Millisecond

type leader struct {
	*node
	listener net.Listener
	// gathered is closed once there are enough nodes, and over ends with this node's agent.
	gathered chan struct{}
	over     context.Context

	mu     sync.Mutex
	guests []*guest
	begun  bool
	// came lists the guests from before the job began, also those that have given up. gaveUpOn is set before over ends.
	came     []greeting
	gaveUpOn string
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
			l.gaveUpOn = l.absent()
			err = fmt.Errorf("only %d of %d nodes came to %s within %s: %s; %w",
				min(len(l.came)+1, n.least()-1), n.least(), n.endpoint(), time.Duration(n.Limit), l.gaveUpOn, context.Cause(gathering))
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
	// Under c10d, several nodes of one machine greet alike.
	if !l.begun && (!l.Static || !slices.Contains(l.came, g.greeting)) {
		l.came = append(l.came, g.greeting)
	}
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
	if !l.awaitOthers(in, out) {
		return
	}
	key, _ := os.ReadFile(l.Dir.Key()) // the guest's agent says if it is no key
	out.Send(message{Welcome: &welcome{g.replica, key, l.Record.Handle.ID, l.Record.Submitted, l.Record.Dir, l.Address}})
	l.relay(in, out)
}

// awaitOthers reports whether the job has begun. Meanwhile it tells a guest who is absent, since any node may give up first.
func (l *leader) awaitOthers(in <-chan greeting, out *wire.Sender[message]) bool {
	var told, absent string
	for ticks := time.Tick(relayPeriod); ; {
		select {
		case <-in: // it has left
			return false
		case <-l.over.Done():
			out.Send(message{Refusal: "it has stopped waiting for the other nodes: " + l.gaveUpOn})
			return false
		case <-l.gathered:
			return true
		case <-ticks:
		}
		l.locked(func() { absent = l.absent() })
		if absent != told {
			out.Send(message{Absent: absent})
			told = absent
		}
	}
}

// absent names the nodes that have never come, if they are numbered, and those that have.
func (l *leader) absent() string {
	hosts, ranks := []string{l.hostname}, map[int]bool{l.Rank: true}
	for _, g := range l.came {
		hosts, ranks[g.Rank] = append(hosts, g.Hostname), true
	}
	var missing []string
	for rank := range l.role.NumReplicas {
		if !ranks[rank] {
			missing = append(missing, strconv.Itoa(rank))
		}
	}
	came := "those that came are on " + abridge(hosts)
	switch numbered := l.Static || len(ranks) == len(hosts) && len(hosts) > 1; {
	case numbered && len(missing) > 0:
		return fmt.Sprintf("node rank %s never arrived; %s", abridge(missing), came)
	case len(hosts) >= l.least():
		return "a node has come and left; " + came
	}
	return fmt.Sprintf("%s never arrived; %s", units.Count(l.least()-len(hosts), "node"), came)
}

func abridge(names []string) string {
	const most = 64
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// relay sends the coordinator's port and journal, until the guest has left or there is no more to send.
func (l *leader) relay(in <-chan greeting, out *wire.Sender[message]) {
	var port string
	for reader, ticks := (journal.Reader{Path: l.Dir.Journal(0)}), time.Tick(relayPeriod); ; {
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
