package supervise

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
)

// strayGrace is the most grace for a process that nobody waits for: one that a finished worker has left behind, or one
// that ignores SIGTERM.
const strayGrace = time.Second

// A Descendant is any live process below the supervisor.
type Descendant struct {
	process.Info
	// Owner is the Process that it is or comes from, or nil if that is unknown.
	Owner *Process
}

// A Selector picks descendants.
type Selector func(Descendant) bool

// All selects every descendant.
func All(Descendant) bool { return true }

// owners returns a function that finds the Process which a descendant belongs to, among those known now.
func (s *Supervisor) owners() func(process.Info) Descendant {
	byPID, byMarker := map[int]*Process{}, map[string]*Process{}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.processes {
		byPID[p.PID] = p
		if p.marker != "" {
			byMarker[p.marker] = p
		}
	}
	return func(info process.Info) Descendant {
		for _, leader := range []int{info.Branch, info.Session} {
			if p := byPID[leader]; p != nil {
				return Descendant{info, p}
			}
		}
		if len(byMarker) > 0 {
			for _, entry := range process.Environ(info.PID) {
				if p := byMarker[entry]; p != nil {
					return Descendant{info, p}
				}
			}
		}
		return Descendant{Info: info}
	}
}

// Helpers marks those of the processes that a Python process has started, such as a DataLoader's workers. Their parent
// could not go on without them, so it is left to end them. Each parent must be listed before its children.
func (s *Supervisor) Helpers(all []process.Info) map[int]bool {
	python, helpers := map[int]bool{}, map[int]bool{}
	for _, info := range all {
		helpers[info.PID] = helpers[info.Parent] || python[info.Parent]
		python[info.PID] = !helpers[info.PID] && s.IsPython(info.PID)
	}
	return helpers
}

// A Group is a set of descendants that are stopped together. It is for one goroutine at a time.
type Group struct {
	supervisor *Supervisor
	members    Selector
	grace      time.Duration
	// deadline is the end of the grace period, once that has started.
	deadline time.Time
	// warned holds the members that have been asked to stop, as they were at that moment.
	warned map[int]process.Info
}

// Group returns the group of the descendants that members selects, now or later.
func (s *Supervisor) Group(members Selector, grace time.Duration) *Group {
	return &Group{supervisor: s, members: members, grace: grace, warned: map[int]process.Info{}}
}

// Tree returns the group of the process and all that it starts.
func (p *Process) Tree(grace time.Duration) *Group {
	return p.supervisor.Group(func(d Descendant) bool { return d.Owner == p }, grace)
}

// where selects the members that also pass a test.
func (g *Group) where(test process.Selector) process.Selector {
	withOwner := g.supervisor.owners()
	return func(info process.Info) bool { return g.members(withOwner(info)) && test(info) }
}

// List returns the live members, each before its children.
func (g *Group) List() []process.Info { return g.supervisor.Reaper.Descendants(g.where(process.All)) }

// StartGrace starts the grace period, and returns a channel that is closed when it is over or the supervisor is in a
// hurry. If extensions is not nil, it is asked for more time whenever time has run out.
func (g *Group) StartGrace(extensions iter.Seq[time.Duration]) <-chan struct{} {
	g.deadline = time.Now().Add(g.grace)
	over := make(chan struct{})
	go func() {
		defer close(over)
		if g.supervisor.sleep(g.grace) && extensions != nil {
			extensions(g.supervisor.sleep)
		}
	}()
	return over
}

// sleep reports whether the time has passed without a hurry.
func (s *Supervisor) sleep(period time.Duration) bool {
	select {
	case <-time.After(period):
		return true
	case <-s.Hurry.Done():
		return false
	}
}

// Deadline returns the end of the grace period, or the zero time if that has not started.
func (g *Group) Deadline() time.Time { return g.deadline }

// MarkWarned notes members that have been asked to stop in some other way. They get no SIGTERM, which could interrupt
// a save.
func (g *Group) MarkWarned(members ...process.Info) {
	for _, info := range members {
		g.warned[info.PID] = info
	}
}

// Terminate sends SIGTERM to the selected members that have not been warned yet, and returns them.
func (g *Group) Terminate(selected process.Selector) []process.Info {
	targets := g.supervisor.Reaper.Terminate(g.where(func(info process.Info) bool {
		_, warned := g.warned[info.PID]
		return !warned && selected(info)
	}))
	g.MarkWarned(targets...)
	return targets
}

// Sweep ends the members that are left, and returns once they are gone. Those that act on SIGTERM have until the end of
// a grace period that has started, since a shell's child may be saving a checkpoint. Others have at most strayGrace.
func (g *Group) Sweep() {
	defer g.Kill()
	left := g.List()
	if len(left) == 0 {
		return
	}
	var helpers map[int]bool
	if len(g.warned) > 0 {
		helpers = g.supervisor.Helpers(left)
	}
	g.Terminate(func(info process.Info) bool { return !helpers[info.PID] })
	actsOnSignal := func(info process.Info) bool {
		// A handler often ignores a second signal, so what counts is the moment of the first.
		if earlier, warned := g.warned[info.PID]; warned {
			return !earlier.IgnoresTerm
		}
		return !info.IgnoresTerm && !helpers[info.PID]
	}
	strayDeadline := time.Now().Add(min(strayGrace, g.grace))
	if !g.deadline.IsZero() {
		g.await(actsOnSignal, g.deadline)
		strayDeadline = slices.MinFunc([]time.Time{strayDeadline, g.deadline}, time.Time.Compare)
	}
	g.await(process.All, strayDeadline)
}

// await returns when the selected members are gone, at the deadline, or in a hurry.
func (g *Group) await(selected process.Selector, deadline time.Time) {
	ctx, cancel := context.WithDeadline(g.supervisor.Hurry, deadline)
	defer cancel()
	g.supervisor.Reaper.Await(g.where(selected), ctx.Done())
}

// A killBatch holds the groups that wait to be killed. Listing the machine's processes is slow, and hundreds of actors
// may end at once, so each listing serves all of them.
type killBatch struct {
	groups []*Group
	once   sync.Once
}

// Kill sends SIGKILL to the members, and returns once they are gone.
func (g *Group) Kill() {
	s := g.supervisor
	s.mu.Lock()
	if s.nextKill == nil {
		s.nextKill = new(killBatch)
	}
	batch := s.nextKill
	batch.groups = append(batch.groups, g)
	s.mu.Unlock()
	batch.once.Do(func() {
		s.killing.Lock()
		defer s.killing.Unlock()
		s.mu.Lock()
		s.nextKill = nil
		s.mu.Unlock()
		withOwner := s.owners()
		s.Reaper.Kill(func(info process.Info) bool {
			descendant := withOwner(info)
			return slices.ContainsFunc(batch.groups, func(g *Group) bool { return g.members(descendant) })
		})
	})
}
