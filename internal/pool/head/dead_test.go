package head

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

func TestTheStatusKeepsTheLatestActorsThatDiedUnkilled(t *testing.T) {
	r := newHarness(protocol.Settings{Lasting: true}, 1)
	driver, _ := r.drive(false)
	dead := func() []protocol.DeadActor { return r.ask(driver, protocol.Message{Op: protocol.Inspect}).Status.Dead }
	r.create(driver, 1, protocol.Actor{MaxRestarts: 1})
	r.die(r.instances()[0])
	r.ask(driver, protocol.Message{Op: protocol.Kill, ID: 1})
	r.die(r.instances()[0])
	if len(dead()) > 0 {
		t.Fatalf("one that restarted, and was then killed on request, is listed: %v", dead())
	}
	for id := range uint64(protocol.MostDead + 1) {
		r.create(driver, id+2, protocol.Actor{})
		fault, instance := protocol.Death(spec.ReasonSignal, "%s", strings.Repeat("é", 1<<16)), r.instances()[0]
		fault.Traceback = strings.Repeat("a frame\n", 1<<12) + "the error"
		r.dieOf(instance, fault)
	}
	all := dead()
	first := all[0]
	if len(all) != protocol.MostDead || first.Number != 3 || first.State != "dead" || first.Reason != "signal" {
		t.Errorf("there are %d, from actor %d, which is %s of %s", len(all), first.Number, first.State, first.Reason)
	}
	wholeLines := strings.HasPrefix(first.Traceback, "a frame") && strings.HasSuffix(first.Traceback, "the error")
	if len(first.Message+first.Traceback) > 5000 || !wholeLines {
		t.Errorf("its texts are not cut to whole last lines: %q, %q", first.Message, first.Traceback)
	}
}

func TestALostNodeIsListedUntilItIsBack(t *testing.T) {
	r := newHarness(protocol.Settings{Lasting: true}, 2)
	driver, _ := r.drive(false)
	lost := func() []protocol.LostNode { return r.ask(driver, protocol.Message{Op: protocol.Inspect}).Status.Lost }
	r.Lose(r.Join(protocol.Host{DriverOnly: true, Replica: 5}, func(protocol.Message) {}), "its driver left")
	r.Lose(r.nodes[1], "it fell silent")
	if got := lost(); len(got) != 1 || got[0] != (protocol.LostNode{Replica: 1, Message: "it fell silent"}) {
		t.Errorf("got %v", got)
	}
	r.Join(protocol.Host{Replica: 1}, func(protocol.Message) {})
	if len(lost()) > 0 {
		t.Errorf("once it is back, got %v", lost())
	}
}

func TestADeathsDetailLacksOnlyTheActorsName(t *testing.T) {
	a := &actor{number: 3, instance: new(client), node: &Node{Host: protocol.Host{Hostname: "a"}}}
	a.Interface.Class, a.Name = "Sim", "left (old) arm"
	got := a.withSubject(protocol.Death(protocol.Killed, "exited (code 1) early"))
	const detail = "on a exited (code 1) early"
	if got.Detail != detail || got.Message != `actor 3 (Sim "left (old) arm") `+detail {
		t.Errorf("got %q, with the detail %q", got.Message, got.Detail)
	}
}
