package coordinator

import (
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

var a2 = ReplicaID{"a", 2}

func elasticRole(least, most int) spec.Role {
	return spec.Role{Name: "a", MinReplicas: least, NumReplicas: most, Procs: 1}
}

func (w *world) join(id ReplicaID) {
	w.running[id] = false
	w.report(id, Report{Join: &Join{ID: id}})
	w.report(id, Report{Idle: &Idle{}})
}

func (w *world) lose(id ReplicaID) {
	w.running[id] = false
	w.report(id, Report{Lost: &spec.Failure{Reason: spec.ReasonNodeLost, Role: id.Role, Replica: id.Replica}})
}

func (w *world) preempt(id ReplicaID) {
	w.report(id, Report{Abort: &spec.Failure{Reason: spec.ReasonPreempted, Role: id.Role, Replica: id.Replica, Signal: terminate}})
}

func (w *world) wait() { w.pass(w.machine.Deadline().Sub(w.now)) }

func TestAGroupStartsWithWhatItHasThenGrows(t *testing.T) {
	w := newWorld(t)
	w.app.Roles = []spec.Role{elasticRole(2, 3)}
	w.machine, w.events, w.ids = NewMachine(w.app, w.now), nil, []ReplicaID{a0, a1, a2}
	w.join(a0)
	w.pass(time.Minute)
	w.join(a2)
	w.expectOrders("")
	w.wait()
	w.expectOrders("start a0#0, start a2#0")
	w.join(a1)
	w.wait()
	w.settle()
	w.expectOrders("stop a0, stop a2, start a0#1, start a1#1, start a2#1")
}

func TestALossExplainsTheErrorsThatCameBeforeIt(t *testing.T) {
	w := newWorld(t, elasticRole(2, 3))
	w.exit(a0, cause.Collective)
	w.lose(a1)
	w.settle()
	w.expectOrders("stop a2, start a0#1, start a2#1")
	w.exit(a0, cause.Exception) // but not a rank's own
	w.lose(a2)
	w.expectEnding(spec.Failed, "a0")

	w = newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1})
	w.exit(a0, cause.Collective)
	w.lose(a1)
	w.expectEnding(spec.Failed, "a1")
}

func TestAGroupThatIsTooSmallWaitsOnlyIfMoreCanCome(t *testing.T) {
	for granted, want := range map[int]spec.State{0: spec.Running, 3: spec.Failed} {
		w := newWorld(t, elasticRole(2, 3))
		w.machine.Grant(granted)
		w.lose(a1)
		w.lose(a2)
		w.settle()
		if state := journal.Replay(w.app, w.events).State; state != want {
			t.Errorf("granted %d: %s", granted, state)
		}
		w.pass(JoinLimit)
		w.expectEnding(spec.Failed, "a2")
	}
}

func TestComingsAndGoingsUseNoRetry(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w := newWorld(t, elasticRole(rapid.IntRange(1, 3).Draw(t, "least"), 4))
		gone := func(id ReplicaID) bool { return w.machine.byID[id].phase == lost }
		for range rapid.IntRange(0, 40).Draw(t, "steps") {
			id := rapid.SampledFrom(w.ids).Draw(t, "who")
			switch what := rapid.SampledFrom([]string{"lose", "preempt", "join", "exit", "wait"}).Draw(t, "what"); {
			case what == "wait":
				w.pass(growWait)
			case what == "exit" && w.running[id] && w.stopped[id]:
				w.exit(id, rapid.SampledFrom([]cause.Kind{cause.Stopped, cause.Collective}).Draw(t, "how"))
			case id == a0:
			case what == "join":
				w.join(id)
			case what == "lose":
				w.lose(id)
			case what == "preempt" && !gone(id):
				w.preempt(id)
			}
		}
		for range 4 {
			w.settle()
			for _, id := range w.ids {
				if gone(id) {
					w.join(id)
				}
			}
			w.settle()
			w.pass(longestGrowWait)
		}
		w.settle()
		for _, id := range w.ids {
			if !w.running[id] || w.attempts[id] != w.attempts[a0] {
				t.Fatalf("%v is left out after %v", id, w.orders)
			}
			w.exit(id, cause.CleanExit)
		}
		w.expectEnding(spec.Succeeded, "")
	})
}

func TestAReplicaThatKeepsDyingIsTakenBackEverLater(t *testing.T) {
	w := newWorld(t, elasticRole(1, 2))
	for _, want := range []time.Duration{time.Second, 4 * time.Second, 16 * time.Second} {
		w.lose(a1)
		w.settle()
		w.join(a1)
		if wait := w.machine.Deadline().Sub(w.now); wait != want {
			t.Errorf("it waits %s, want %s", wait, want)
		}
		w.wait()
		w.settle()
	}
}

func TestAReplacementThatCannotStartEndsNothing(t *testing.T) {
	w := newWorld(t, elasticRole(1, 2))
	w.lose(a1)
	w.settle()
	w.report(a1, Report{Join: &Join{ID: a1}})
	w.report(a1, Report{Abort: &spec.Failure{Reason: spec.ReasonStart, Role: "a", Replica: 1}})
	w.exit(a0, cause.CleanExit)
	w.expectEnding(spec.Succeeded, "")
}

func TestAReplicaThatDoesNotStopIsLost(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, MaxRetries: 1})
	w.exit(a0, cause.Exception)
	w.running[a1] = false // it never says so
	w.wait()
	w.wait()
	w.expectEnding(spec.Failed, "a1")
}

func TestOnlySilenceIsAHang(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1, HangTimeout: spec.Duration(time.Minute)})
	for range 5 {
		w.pass(59 * time.Second)
		w.report(a1, Report{Progress: true})
	}
	w.expectOrders("")
	w.wait()
	w.expectOrders("survey a0, survey a1")
	w.report(a0, Report{Dump: &StackDump{ID: 1, Stacks: []spec.Stack{{Role: "a", Ranks: []int{0}, Frames: []string{"x.py:1"}}}}})
	w.wait() // for an agent that is stuck too
	w.settle()
	w.expectEnding(spec.Failed, "a1")
	if f := journal.Replay(w.app, w.events).Failure; f.Reason != spec.ReasonHang || len(f.Stacks) != 2 {
		t.Errorf("got %+v", f)
	}
}

func TestAnImportIsAHangOnlyOnceItStandsStill(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1, HangTimeout: spec.Duration(time.Second)})
	w.wait()
	w.expectOrders("survey a0")
	w.report(a0, Report{Dump: &StackDump{ID: 1}}) // no rank has started yet
	for i, module := range []string{"torch", "lightning", "lightning"} {
		w.wait()
		w.expectOrders("survey a0")
		w.report(a0, Report{Dump: &StackDump{ID: i + 2, Stacks: []spec.Stack{{Ranks: []int{0}, Frames: []string{module, "<frozen importlib._bootstrap>:1"}}}}})
	}
	w.expectOrders("stop a0")
}

func TestWithNoHangTimeoutASilenceWarnsOnce(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1}, spec.Role{Name: "b", NumReplicas: 1, Service: true})
	w.pass(time.Hour)
	w.pass(time.Hour)
	w.expectOrders("")
	if warnings := slices.DeleteFunc(w.events, func(e journal.Event) bool { return !strings.Contains(e.Text, "--hang_timeout") }); len(warnings) != 1 {
		t.Errorf("got %v", warnings)
	}
}
