package head

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

func TestTheStatusKeepsTheLatestActorsToDieUnasked(t *testing.T) {
	r := newRig(protocol.Settings{Lasting: true}, 1)
	driver, _ := r.drive(false)
	create := func(id uint64, restarts int) {
		r.ask(driver, protocol.Message{Op: protocol.Create, ID: id, Actor: &protocol.Actor{MaxRestarts: restarts}})
	}
	dead := func() []protocol.DeadActor { return r.ask(driver, protocol.Message{Op: protocol.Inspect}).Status.Dead }
	create(1, 1)
	r.die(r.lives()[0])
	r.ask(driver, protocol.Message{Op: protocol.Kill, ID: 1})
	if r.die(r.lives()[0]); len(dead()) > 0 {
		t.Fatalf("one that restarted, and was then killed on request, is listed: %v", dead())
	}
	for id := range uint64(protocol.MostDead + 1) {
		create(id+2, 0)
		fault, life := protocol.Death(spec.ReasonSignal, "%s", strings.Repeat("é", 1<<16)), r.lives()[0]
		fault.Traceback = strings.Repeat("a frame\n", 1<<12) + "the error"
		delete(r.running, life)
		r.Handle(r.nodes[0], protocol.Message{Op: protocol.Died, Client: life, Fault: fault})
	}
	all := dead()
	if first := all[0]; len(all) != protocol.MostDead || first.Number != 3 || first.State != "dead" || first.Reason != "signal" {
		t.Errorf("there are %d, from actor %d, which is %s of %s", len(all), first.Number, first.State, first.Reason)
	}
	if got := all[0]; len(got.Message+got.Traceback) > 5000 || !strings.HasPrefix(got.Traceback, "a frame") || !strings.HasSuffix(got.Traceback, "the error") {
		t.Errorf("its texts are not cut to whole last lines: %q, %q", got.Message, got.Traceback)
	}
}

func TestALostNodeIsListedUntilItIsBack(t *testing.T) {
	r := newRig(protocol.Settings{Lasting: true}, 2)
	driver, _ := r.drive(false)
	lost := func() []protocol.LostNode { return r.ask(driver, protocol.Message{Op: protocol.Inspect}).Status.Lost }
	r.Lose(r.Join(protocol.Host{DriverOnly: true, Replica: 5}, func(protocol.Message) {}), "its driver left")
	r.Lose(r.nodes[1], "it fell silent")
	if got := lost(); len(got) != 1 || got[0] != (protocol.LostNode{Replica: 1, Message: "it fell silent"}) {
		t.Errorf("got %v", got)
	}
	if r.Join(protocol.Host{Replica: 1}, func(protocol.Message) {}); len(lost()) > 0 {
		t.Errorf("once it is back, got %v", lost())
	}
}
