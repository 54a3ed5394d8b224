package coordinator

import (
	"testing"

	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

func TestAStuckExceptionFailsTheAttemptOnceAllRanksWait(t *testing.T) {
	const waiting = "/site-packages/torch/distributed/distributed_c10d.py:1 in barrier"
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1})
	look := func(peer string) {
		w.report(a1, Report{Stuck: &cause.Evidence{Kind: cause.Exception, Failure: spec.Failure{Role: "a", Replica: 1, Message: "raised it"}}})
		for id, frame := range map[ReplicaID]string{a0: peer, a1: waiting} {
			stack := spec.Stack{Role: "a", Ranks: []int{id.Replica}, Frames: []string{frame}}
			w.report(id, Report{Dump: &StackDump{ID: w.machine.surveyed, Stacks: []spec.Stack{stack}}})
		}
		w.pass(0)
		w.orders = w.orders[2:]
	}
	look("/site-packages/torch/serialization.py:1 in save")
	w.expectOrders("")
	w.expectNotice("raised it, and is waiting")
	look(waiting)
	w.expectOrders("stop a0, stop a1")
}

func TestPeersMayRaiseUntilARankThatRaisedAfterACollectiveHasExited(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1})
	e := cause.Evidence{Kind: cause.Exception, Origin: cause.Shared, Early: true, Failure: spec.Failure{Role: "a", Rank: new(0)}}
	w.report(a0, Report{Evidence: &e})
	w.expectOrders("")
	e.Early = false
	w.report(a0, Report{Evidence: &e})
	w.expectOrders("stop a0, stop a1")
}
