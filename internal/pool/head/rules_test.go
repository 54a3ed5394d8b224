package head

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

func (r *harness) create(driver, id uint64, a protocol.Actor) protocol.Message {
	return r.ask(driver, protocol.Message{Op: protocol.Create, ID: id, Actor: &a})
}

func (r *harness) wasStopped(instance uint64) bool {
	isStop := func(m protocol.Message) bool { return m.Op == protocol.Stop && m.Client == instance }
	return slices.ContainsFunc(r.sent, isStop)
}

func TestTheRestartRule(t *testing.T) {
	for name, c := range map[string]struct {
		limit     int
		reason    spec.Reason
		started   bool
		instances int
	}{
		"no restarts":               {0, spec.ReasonSignal, true, 1},
		"up to the limit":           {2, spec.ReasonSignal, true, 3},
		"no limit":                  {-1, spec.ReasonSignal, true, 10},
		"its constructor raises":    {-1, spec.ReasonStart, false, 1},
		"it dies before each start": {-1, spec.ReasonSignal, false, mostFailedStarts},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newHarness(protocol.Settings{Lasting: true}, 1)
			driver, _ := r.drive(false)
			r.create(driver, 1, protocol.Actor{MaxRestarts: c.limit})
			count := 0
			for ; count < 10 && len(r.instances()) > 0; count++ {
				instance := r.instances()[0]
				if c.started {
					r.Handle(r.nodes[0], protocol.Message{Op: protocol.Started, Client: instance})
				}
				r.dieOf(instance, protocol.Death(c.reason, "died"))
				time.Sleep(time.Minute) // any backoff passes
			}
			if count != c.instances {
				t.Errorf("%s: %d instances ran, want %d", name, count, c.instances)
			}
		})
	}
}

func TestWhatKeepsAnActorWithNoHandle(t *testing.T) {
	for name, c := range map[string]struct {
		name, busy    string
		started, kept bool
	}{
		"nothing":         {started: true},
		"a name":          {name: "server", started: true, kept: true},
		"its constructor": {kept: true},
		"a call it made":  {busy: "Other.save", started: true, kept: true},
	} {
		r := newHarness(protocol.Settings{Lasting: true}, 1)
		driver, _ := r.drive(false)
		r.create(driver, 1, protocol.Actor{Name: c.name})
		instance := r.instances()[0]
		started := protocol.Message{Op: protocol.Started, Client: instance}
		if c.started {
			r.Handle(r.nodes[0], started)
		}
		r.ask(instance, protocol.Message{Op: protocol.Hello, Client: instance})
		r.ask(instance, protocol.Message{Op: protocol.Busy, Text: c.busy})
		r.ask(driver, protocol.Message{Op: protocol.Release, References: []uint64{1}})
		if r.wasStopped(instance) == c.kept {
			t.Errorf("%s: want kept to be %v", name, c.kept)
		}
		r.Handle(r.nodes[0], started)
		r.ask(instance, protocol.Message{Op: protocol.Busy})
		if r.wasStopped(instance) != (c.name == "") {
			t.Errorf("%s: once it is idle, only a name should keep it", name)
		}
	}
}

func TestRefusedActors(t *testing.T) {
	r := newHarness(protocol.Settings{Lasting: true}, 2)
	driver, _ := r.drive(false)
	r.create(driver, 1, protocol.Actor{Name: "taken"})
	r.ask(driver, protocol.Message{Op: protocol.Reserve, ID: 2, Bundles: []protocol.Amounts{{"CPU": 1}}})
	for kind, actors := range map[protocol.FaultKind][]protocol.Actor{
		protocol.Invalid: {
			{Name: "taken"},
			{MaxRestarts: -2},
			{Interface: protocol.Interface{Retries: 1}},
			{Resources: protocol.Amounts{"cpu": 1}},
			{Resources: protocol.Amounts{"GPU": 1.5}},
			{Reservation: 1},
			{Reservation: 2, Bundle: 1},
		},
		protocol.NoRoom: {
			{Resources: protocol.Amounts{"CPU": 3}},
			{Resources: protocol.Amounts{"CPU": 2}, Reservation: 2},
		},
	} {
		for _, a := range actors {
			fault := r.create(driver, protocol.NewID(), a).Fault
			if fault == nil || fault.Kind != kind {
				t.Errorf("%+v: got %v, want a fault of kind %s", a, fault, kind)
			}
		}
	}
}

func TestWhereBundlesGo(t *testing.T) {
	for _, c := range []struct {
		strategy string
		bundles  int
		replicas []int // nil if the reservation is refused
	}{
		{"pack", 2, []int{0, 0}},
		{"pack", 3, []int{0, 0, 1}},
		{"spread", 3, []int{0, 1, 0}},
		{"strict_pack", 3, nil},
		{"strict_spread", 2, []int{0, 1}},
		{"strict_spread", 3, nil},
	} {
		r := newHarness(protocol.Settings{Lasting: true}, 2)
		driver, _ := r.drive(false)
		bundles := slices.Repeat([]protocol.Amounts{{"CPU": 1}}, c.bundles)
		reply := r.ask(driver, protocol.Message{Op: protocol.Reserve, ID: 1, Bundles: bundles, Text: c.strategy})
		var got []int
		for i := 0; reply.Fault == nil && i < c.bundles; i++ {
			got = append(got, r.findBundle(1, i).node.Replica)
		}
		if !slices.Equal(got, c.replicas) {
			t.Errorf("%d bundles with %s went to %v, want %v", c.bundles, c.strategy, got, c.replicas)
		}
	}
}
