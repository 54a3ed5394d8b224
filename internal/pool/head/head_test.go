package head

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

// A rig plays a pool's nodes, and notes what the head tells them.
type rig struct {
	*Head
	nodes    []*Node
	heard    []protocol.Message
	running  map[uint64]*Node
	finished bool
	conns    uint64
}

func newRig(settings protocol.Settings, nodes int) *rig {
	r := &rig{running: map[uint64]*Node{}}
	r.Head = New(settings, nodes, func() { r.finished = true })
	for replica := range nodes {
		host := protocol.Host{Replica: replica, Resources: protocol.Amounts{"CPU": 2, "GPU": 2}}
		r.nodes = append(r.nodes, r.Join(host, func(m protocol.Message) {
			if r.heard = append(r.heard, m); m.Op == protocol.Start {
				r.running[m.Client] = r.nodes[replica]
			}
		}))
	}
	return r
}

func (r *rig) ask(conn uint64, m protocol.Message) protocol.Message {
	m.Conn, m.Request = conn, protocol.NewID()
	r.Handle(r.nodes[0], m)
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.heard, func(answer protocol.Message) bool { return answer.Request == m.Request }); i >= 0 {
		return r.heard[i]
	}
	return protocol.Message{}
}

func (r *rig) drive(owner bool) (conn, client uint64) {
	r.conns++
	return r.conns, r.ask(r.conns, protocol.Message{Op: protocol.NewDriver, Flag: owner}).Client
}

func (r *rig) lives() []uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Keys(r.running), func(a, b uint64) int { return r.clients[a].actor.number - r.clients[b].actor.number })
}

func (r *rig) die(life uint64) {
	r.mu.Lock()
	n := r.running[life]
	delete(r.running, life)
	r.mu.Unlock()
	r.Handle(n, protocol.Message{Op: protocol.Died, Client: life})
}

func (r *rig) ended() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.finished
}

func TestNothingIsOverbookedAndAllComesBack(t *testing.T) {
	amounts := rapid.Custom(func(t *rapid.T) protocol.Amounts {
		some := rapid.SampledFrom([]float64{0, 0.1, 1.0 / 3, 0.5, 1, 2})
		return protocol.Amounts{"CPU": some.Draw(t, "CPU"), "GPU": some.Draw(t, "GPU")}
	})
	proptest.Check(t, func(t *rapid.T) {
		r := newRig(protocol.Settings{Lasting: true}, 3)
		driver, _ := r.drive(false)
		ids := []uint64{0}
		anID := func() uint64 { return rapid.SampledFrom(ids).Draw(t, "id") }
		create := func(m protocol.Message) {
			m.ID, m.References = uint64(len(ids)), []uint64{anID()}
			ids = append(ids, m.ID)
			r.ask(driver, m)
		}
		withLife := func(act func(uint64)) func(*rapid.T) {
			return func(t *rapid.T) {
				if lives := r.lives(); len(lives) > 0 {
					act(lives[rapid.IntRange(0, len(lives)-1).Draw(t, "life")])
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				create(protocol.Message{Op: protocol.Create, Actor: &protocol.Actor{
					Resources: amounts.Draw(t, "need"), MaxRestarts: rapid.IntRange(0, 1).Draw(t, "restarts"), Reservation: anID() * uint64(rapid.IntRange(0, 1).Draw(t, "bundled")),
				}})
			},
			"reserve": func(t *rapid.T) {
				create(protocol.Message{Op: protocol.Reserve, Bundles: rapid.SliceOfN(amounts, 1, 4).Draw(t, "bundles"), Text: rapid.SampledFrom(strategies).Draw(t, "strategy")})
			},
			"put":     func(*rapid.T) { create(protocol.Message{Op: protocol.Put}) },
			"release": func(*rapid.T) { r.ask(driver, protocol.Message{Op: protocol.Release, References: []uint64{anID()}}) },
			"kill":    func(*rapid.T) { r.ask(driver, protocol.Message{Op: protocol.Kill, ID: anID()}) },
			"grant": withLife(func(life uint64) {
				r.ask(driver, protocol.Message{Op: protocol.Grant, Client: life, References: []uint64{anID()}})
			}),
			"die": withLife(r.die),
			"": func(t *rapid.T) {
				r.mu.Lock()
				defer r.mu.Unlock()
				for _, n := range r.nodes {
					left := n.total.clone()
					for life, on := range r.running {
						if on == n {
							left.take(r.clients[life].actor.taken)
						}
					}
					if slices.Min(left.gpus) < 0 || left.parts["CPU"] < 0 {
						t.Fatalf("node %d is overbooked: %v", n.Replica, left)
					}
				}
			},
		})
		r.ask(driver, protocol.Message{Op: protocol.Leave})
		for lives := r.lives(); len(lives) > 0; lives = r.lives() {
			r.die(lives[0])
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if left := len(r.entities) + len(r.actors) + len(r.clients) + len(r.holdings) + len(r.waiting); left > 0 {
			t.Fatalf("left over: %v %v %v %v %v", r.entities, r.actors, r.clients, r.holdings, r.waiting)
		}
		for _, n := range r.nodes {
			if !maps.Equal(n.free.parts, n.total.parts) || !slices.Equal(n.free.gpus, n.total.gpus) {
				t.Fatalf("node %d has %v free", n.Replica, n.free)
			}
		}
	})
}

func TestAReleaseMayOvertakeItsGrant(t *testing.T) {
	r := newRig(protocol.Settings{Lasting: true}, 1)
	sender, _ := r.drive(false)
	receiver, receiverID := r.drive(false)
	r.ask(sender, protocol.Message{Op: protocol.Put, ID: 7})
	for _, step := range []struct {
		from    uint64
		op      protocol.Op
		objects int
	}{{receiver, protocol.Release, 1}, {sender, protocol.Grant, 1}, {sender, protocol.Release, 0}} {
		r.ask(step.from, protocol.Message{Op: step.op, Client: receiverID, References: []uint64{7}})
		if got := r.ask(sender, protocol.Message{Op: protocol.Inspect}).Status.Objects; got != step.objects {
			t.Errorf("after the %s there are %d objects", step.op, got)
		}
	}
}

func TestTheLease(t *testing.T) {
	const lease = 30 * time.Second
	expect := func(t *testing.T, r *rig, after time.Duration, ended bool) {
		t.Helper()
		time.Sleep(after)
		if synctest.Wait(); r.ended() != ended {
			t.Fatalf("after %s more, want ended to be %v", after, ended)
		}
	}
	for name, story := range map[string]func(*testing.T, *rig){
		"no driver ever comes": func(t *testing.T, r *rig) {
			expect(t, r, lease, false)
			expect(t, r, time.Minute, true)
		},
		"the driver leaves": func(t *testing.T, r *rig) {
			owner, _ := r.drive(true)
			r.drive(false)
			expect(t, r, time.Hour, false)
			r.ask(owner, protocol.Message{Op: protocol.Leave})
			expect(t, r, time.Hour, false) // it may be slow to show its actors' output
			r.ask(owner, protocol.Message{Op: protocol.Gone})
			expect(t, r, 0, true)
		},
		"the driver dies, and another comes and goes": func(t *testing.T, r *rig) {
			owner, _ := r.drive(true)
			r.ask(owner, protocol.Message{Op: protocol.Leave, Flag: true})
			expect(t, r, lease-time.Second, false)
			heir, _ := r.drive(false)
			expect(t, r, time.Hour, false)
			r.ask(heir, protocol.Message{Op: protocol.Leave, Flag: true})
			expect(t, r, lease-time.Second, false)
			expect(t, r, time.Second, true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { story(t, newRig(protocol.Settings{Lease: lease}, 1)) })
		})
	}
}

func TestOnlyWaitsThatCannotEndAreDeadlocks(t *testing.T) {
	// A wait is that of an actor's running call, which is its caller's of that number. Actors count from 1.
	type wait struct {
		actor, caller, number int
		stall                 protocol.Stall
		begun                 map[int]uint64
	}
	on := func(slots, spare int, calls ...[2]uint64) protocol.Stall {
		s := protocol.Stall{Slots: slots, Spare: spare}
		for _, call := range calls {
			s.On = append(s.On, protocol.Awaited{Actor: call[0], Number: call[1]})
		}
		return s
	}
	type call = [2]uint64
	for name, c := range map[string]struct {
		waits    []wait
		deadlock bool
	}{
		"each is queued at the other":   {[]wait{{1, 3, 1, on(1, 0, call{2, 1}), nil}, {2, 3, 2, on(1, 0, call{1, 1}), nil}}, true},
		"an answer is on its way":       {[]wait{{1, 3, 1, on(1, 0, call{2, 1}), nil}, {2, 3, 2, on(1, 0, call{1, 1}), map[int]uint64{1: 1}}}, false},
		"a slot is free":                {[]wait{{1, 3, 1, on(2, 0, call{1, 1}), nil}}, false},
		"no slot is free":               {[]wait{{1, 3, 1, on(2, 0, call{1, 1}), nil}, {1, 1, 1, on(2, 0, call{1, 2}), map[int]uint64{1: 1}}}, true},
		"the other slot's wait can end": {[]wait{{1, 3, 1, on(2, 0, call{2, 1}), nil}, {1, 3, 2, on(2, 0, call{1, 2}), nil}}, false},
		"another call would do":         {[]wait{{1, 3, 1, on(1, 1, call{1, 1}, call{2, 2}), nil}}, false},
		"both calls are needed":         {[]wait{{1, 3, 1, on(1, 0, call{1, 1}, call{2, 2}), nil}}, true},
		"through a running call":        {[]wait{{2, 1, 1, on(9, 0, call{1, 1}), map[int]uint64{1: 1}}, {1, 3, 1, on(1, 0, call{2, 1}), nil}}, true},
	} {
		r := newRig(protocol.Settings{Lasting: true}, 1)
		driver, _ := r.drive(false)
		for id := range uint64(3) {
			r.ask(driver, protocol.Message{Op: protocol.Create, ID: id + 1, Actor: &protocol.Actor{}})
		}
		lives := append([]uint64{0}, r.lives()...)
		var verdict protocol.Message
		for _, w := range c.waits {
			if verdict.Fault != nil {
				t.Errorf("%s: too early: %v", name, verdict.Fault)
			}
			w.stall.RunningCall, w.stall.Begun = protocol.RunningCall{Caller: lives[w.caller], Number: uint64(w.number)}, map[uint64]uint64{}
			for caller, number := range w.begun {
				w.stall.Begun[lives[caller]] = number
			}
			r.ask(lives[w.actor], protocol.Message{Op: protocol.Hello, Client: lives[w.actor]})
			verdict = r.ask(lives[w.actor], protocol.Message{Op: protocol.Stalled, Stall: &w.stall})
		}
		if (verdict.Fault != nil && verdict.Fault.Kind == protocol.Deadlock) != c.deadlock {
			t.Errorf("%s: got %v", name, verdict.Fault)
		}
	}
}

func TestHowManyActorsFit(t *testing.T) {
	r := newRig(protocol.Settings{Lasting: true}, 2)
	driver, _ := r.drive(false)
	r.ask(driver, protocol.Message{Op: protocol.Reserve, ID: 1, Bundles: []protocol.Amounts{{"GPU": 1}}})
	for want, a := range map[int]protocol.Actor{
		4:  {},
		20: {Resources: protocol.Amounts{"CPU": 0.2}},
		12: {Resources: protocol.Amounts{"CPU": 1.0 / 3}},
		8:  {Resources: protocol.Amounts{"CPU": 0, "GPU": 0.4}},
		2:  {Resources: protocol.Amounts{"GPU": 2}},
		5:  {Resources: protocol.Amounts{"GPU": 0.2}, Reservation: 1},
	} {
		if got := r.ask(driver, protocol.Message{Op: protocol.Fit, Actor: &a}); got.Count != want {
			t.Errorf("%v: got %d, %v; want %d", a.Resources, got.Count, got.Fault, want)
		}
	}
}
