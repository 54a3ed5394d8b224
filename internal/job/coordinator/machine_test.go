package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

// A world plays the agents of a job whose replicas have one process each, and
// checks every order against what they are doing.
type world struct {
	rapid.TB
	app      spec.App
	machine  *Machine
	now      time.Time
	ids      []ReplicaID
	attempts map[ReplicaID]int
	running  map[ReplicaID]bool
	stopped  map[ReplicaID]bool
	orders   []string
	events   []journal.Event
	// lives holds the events of earlier ones, and started each replica's last Start.
	lives   [][]journal.Event
	saves   journal.Saves
	started map[ReplicaID]Start
}

func newWorld(t rapid.TB, roles ...spec.Role) *world {
	w := &world{TB: t, app: spec.App{Roles: roles}, now: time.Unix(1, 0), attempts: map[ReplicaID]int{}, running: map[ReplicaID]bool{}, stopped: map[ReplicaID]bool{}}
	w.machine, w.started = NewMachine(w.app, w.now), map[ReplicaID]Start{}
	for _, role := range roles {
		for replica := range role.NumReplicas {
			id := ReplicaID{role.Name, replica}
			w.ids = append(w.ids, id)
			w.report(id, Report{Join: &Join{ID: id}})
			w.report(id, Report{Idle: &Idle{}})
		}
	}
	w.orders = nil
	return w
}

func (m *Machine) handle(now time.Time, from ReplicaID, report Report) Actions {
	m.take(now, from, report)
	return m.Tick(now)
}

func (w *world) report(id ReplicaID, report Report) { w.obey(w.machine.handle(w.now, id, report)) }

func (w *world) obey(actions Actions) {
	w.events = append(w.events, actions.Events...)
	if actions.Saves != nil {
		w.saves = *actions.Saves
	}
	for _, d := range actions.Orders {
		name := fmt.Sprint(d.To.Role, d.To.Replica)
		switch {
		case d.Order.Dump != nil:
			w.orders = append(w.orders, "survey "+name)
		case d.Order.Stop:
			w.stopped[d.To], w.orders = true, append(w.orders, "stop "+name)
		case d.Order.Exit && w.stopped[d.To] && w.machine.byID[d.To].phase == lost:
			w.running[d.To] = false // it was too slow to stop
		case w.running[d.To]:
			w.Fatalf("%s got %+v while running", name, d.Order)
		case d.Order.Start != nil:
			w.started[d.To] = *d.Order.Start
			w.running[d.To], w.stopped[d.To], w.attempts[d.To] = true, false, d.Order.Start.Attempt
			w.orders = append(w.orders, fmt.Sprintf("start %s#%d", name, d.Order.Start.Attempt))
		}
	}
}

func (w *world) exit(id ReplicaID, kind cause.Kind) {
	w.report(id, Report{Evidence: &cause.Evidence{Kind: kind, Failure: spec.Failure{Role: id.Role, Replica: id.Replica, Rank: &id.Replica}}})
	w.running[id] = false
	w.report(id, Report{Idle: &Idle{}})
}

// settle lets every process that was told to stop do so.
func (w *world) settle() {
	for _, id := range w.ids {
		if w.running[id] && w.stopped[id] {
			w.exit(id, cause.Stopped)
		}
	}
}

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	w.obey(w.machine.Tick(w.now))
}

func (w *world) expectOrders(want string) {
	w.Helper()
	if got := strings.Join(w.orders, ", "); got != want {
		w.Fatalf("orders: %q, want %q", got, want)
	}
	w.orders = nil
}

func (w *world) expectEnding(state spec.State, culprit string) {
	w.Helper()
	status, blamed := journal.Replay(w.app, w.events), ""
	if f := status.Failure; f != nil {
		blamed = fmt.Sprint(f.Role, f.Replica)
	}
	if status.State != state || blamed != culprit {
		w.Fatalf("%s, blaming %q; want %s, %q", status.State, blamed, state, culprit)
	}
}

var a0, a1, b0 = ReplicaID{"a", 0}, ReplicaID{"a", 1}, ReplicaID{"b", 0}

func TestAFinishedReplicaRestartsWithItsGroup(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1, MaxRetries: 1})
	w.exit(a0, cause.CleanExit)
	w.pass(time.Hour)
	w.expectOrders("")
	w.exit(a1, cause.Killed)
	w.expectOrders("stop a1, start a0#1, start a1#1")
}

func TestSymptomsWaitASecondForTheirCause(t *testing.T) {
	role := spec.Role{Name: "a", NumReplicas: 3, Procs: 1}
	w := newWorld(t, role)
	w.exit(a0, cause.Collective)
	w.pass(causeWait - 1)
	w.expectOrders("")
	w.exit(a1, cause.BadExit)
	w.settle()
	w.expectEnding(spec.Failed, "a1")

	w = newWorld(t, role)
	w.exit(a0, cause.Collective)
	w.pass(w.machine.Deadline().Sub(w.now))
	w.expectOrders("stop a1, stop a2")
	w.settle()
	w.expectEnding(spec.Failed, "a0")
}

func TestAServiceCutOffByTheEndIsNoFailure(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Service: true}, spec.Role{Name: "b", NumReplicas: 1})
	w.exit(a0, cause.Network)
	w.exit(b0, cause.CleanExit)
	w.settle()
	w.expectEnding(spec.Succeeded, "")
}

func TestCancelHidesNoFinalFailure(t *testing.T) {
	for retries, want := range []struct {
		state   spec.State
		culprit string
	}{{spec.Failed, "a1"}, {spec.Cancelled, ""}} {
		w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, MaxRetries: retries})
		w.exit(a1, cause.Exception)
		w.report(a0, Report{Cancel: true})
		w.settle()
		w.expectEnding(want.state, want.culprit)
	}
}

func TestATimeoutSpansRestarts(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1, MaxRetries: 9, Timeout: spec.Duration(time.Minute)})
	w.pass(59 * time.Second)
	w.exit(a0, cause.BadExit)
	w.pass(time.Second)
	w.settle()
	w.expectEnding(spec.Failed, "a0")
}

func TestAReplicaThatNeverArrivesIsNamed(t *testing.T) {
	w := newWorld(t)
	w.app.Roles = []spec.Role{{Name: "a", NumReplicas: 2}}
	w.machine, w.events = NewMachine(w.app, w.now), nil
	w.report(a0, Report{Join: &Join{ID: a0}})
	w.report(a0, Report{Idle: &Idle{}})
	w.pass(w.machine.Deadline().Sub(w.now))
	w.expectEnding(spec.Failed, "a1")
}

func TestARequeuedJobKeepsItsCounters(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1, MaxRetries: 2, Timeout: spec.Duration(time.Hour)})
	w.pass(10 * time.Minute)
	w.exit(a0, cause.BadExit)

	w.now, w.running[a0], w.orders = w.now.Add(24*time.Hour), false, nil // a day in the queue
	w.machine = NewMachine(w.app, w.now)
	w.machine.Resume([][]journal.Event{w.events}, journal.Saves{})
	w.report(a0, Report{Join: &Join{ID: a0}})
	w.report(a0, Report{Idle: &Idle{}})
	w.expectOrders("start a0#2")
	w.pass(20 * time.Minute) // and the warning of a silence with them
	if left := w.machine.Deadline().Sub(w.now); left != 30*time.Minute {
		t.Errorf("%s of the timeout is left", left)
	}
	w.exit(a0, cause.BadExit)
	w.exit(a0, cause.BadExit)
	w.expectEnding(spec.Failed, "a0")
	if status := journal.Replay(w.app, w.events); status.NumRestarts != 2 || status.NumRequeues != 1 {
		t.Errorf("%d restarts and %d requeues", status.NumRestarts, status.NumRequeues)
	}
}

func TestAnyHistoryEndsOnceAndKeepsGroupsInStep(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var roles []spec.Role
		for i := range rapid.IntRange(1, 3).Draw(t, "roles") {
			roles = append(roles, spec.Role{
				Name: string(rune('a' + i)), NumReplicas: rapid.IntRange(1, 3).Draw(t, "replicas"), Procs: rapid.IntRange(0, 1).Draw(t, "procs"),
				MaxRetries: rapid.IntRange(0, 3).Draw(t, "retries"), Service: i > 0 && rapid.Bool().Draw(t, "service"),
				RetryPolicy: rapid.SampledFrom([]spec.RetryPolicy{spec.RetryApplication, spec.RetryRole, spec.RetryReplica}).Draw(t, "policy"),
			})
		}
		w := newWorld(t, roles...)
		for steps := 0; !w.machine.Ended(); steps++ {
			running := slices.DeleteFunc(slices.Clone(w.ids), func(id ReplicaID) bool { return !w.running[id] })
			deadline := w.machine.Deadline()
			switch {
			case steps > 2000 || len(running) == 0 && deadline.IsZero():
				t.Fatalf("stuck after %v", w.orders)
			case !deadline.IsZero() && (len(running) == 0 || rapid.Bool().Draw(t, "wait") && (deadline.Sub(w.now) < stopMargin || rapid.IntRange(0, 9).Draw(t, "long") == 9)):
				w.pass(deadline.Sub(w.now))
			default:
				id, kind := rapid.SampledFrom(running).Draw(t, "who"), cause.Kind(rapid.IntRange(0, int(cause.Stopped)).Draw(t, "how"))
				if kind == cause.Stopped && !w.stopped[id] {
					kind = cause.CleanExit
				}
				w.exit(id, kind)
			}
			for _, id := range w.ids {
				if roles[id.Role[0]-'a'].Procs > 0 && w.attempts[id] != w.attempts[ReplicaID{id.Role, 0}] {
					t.Fatalf("a group's attempts differ: %v", w.attempts)
				}
			}
		}
		status := journal.Replay(w.app, w.events)
		ending := slices.IndexFunc(w.events, func(e journal.Event) bool { return e.Kind == journal.Ended })
		if ending != len(w.events)-1 || (status.State == spec.Failed) != (status.Failure != nil && status.Failure.Role != "") {
			t.Fatalf("ended at event %d of %d as %+v", ending, len(w.events), status)
		}
	})
}
