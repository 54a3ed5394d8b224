package rendezvous

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/spec"
)

func newLeader(static bool) *leader {
	n := &node{Keeper: new(keeper.Keeper), Settings: Settings{Static: static}, hostname: "first"}
	n.role = spec.Role{NumReplicas: 3, Procs: 1}
	n.Record.App.Roles = []spec.Role{n.role}
	return &leader{node: n, complete: make(chan struct{})}
}

func (l *leader) greet(hostname string, rank int) (*follower, string) {
	f := &follower{greeting: greeting{Terms: l.terms(), Hostname: hostname, Rank: rank}}
	return f, l.admit(f)
}

func TestReplicasDoNotDependOnWhoArrivesFirst(t *testing.T) {
	for _, order := range [][]string{{"a", "b"}, {"b", "a"}} {
		l, byHost := newLeader(false), map[string]*follower{}
		for _, hostname := range order {
			byHost[hostname], _ = l.greet(hostname, 0)
		}
		if !l.begun || byHost["a"].replica != 1 || byHost["b"].replica != 2 {
			t.Errorf("%v: a has %d, and b %d", order, byHost["a"].replica, byHost["b"].replica)
		}
	}
}

func TestWhoIsRefusedAndWhoIsMissed(t *testing.T) {
	l := newLeader(true)
	expect := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	last, _ := l.greet("c", 2)
	expect(l.describeAbsent(), "node rank 1 never arrived; those that came are on first, c")
	expect(l.admit(&follower{greeting: greeting{Terms: "other", Rank: 1}}), "give every node the same flags")
	_, refusal := l.greet("d", 2)
	expect(refusal, "--node-rank 2 is taken, by c")
	second, _ := l.greet("b", 1)
	expect(fmt.Sprint(second.replica, last.replica), "1 2")
	_, refusal = l.greet("e", 3)
	expect(refusal, "it has its 3 nodes already")
}
