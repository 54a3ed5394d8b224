package coordinator

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

const (
	// gatherWait is how long a group that has enough replicas waits for the rest before it first starts.
	gatherWait = 5 * time.Second
	// growWait lets replicas that return together cost one restart. It grows fourfold, up to longestGrowWait,
	// each further time that they are lost within steadyAfter, or a bad node would keep the rest from ever finishing.
	growWait        = time.Second
	longestGrowWait = 5 * time.Minute
	steadyAfter     = 10 * time.Minute
)

// An elastic is the state of a group whose size may change. Its members are the replicas
// that are not aside, and always include the first.
type elastic struct {
	least int
	// granted is how many replicas the scheduler has started, if it will start no more.
	granted int
	formed  bool
	// due is when to go ahead with the replicas that are ready, and giveUp when to stop waiting for enough.
	due, giveUp time.Time
	lastLoss    *spec.Failure
}

// Grant says that the scheduler has started only the first count replicas of an elastic job, and replaces none.
func (m *Machine) Grant(count int) {
	if m.elastic == nil || count == 0 {
		return
	}
	m.elastic.granted = count
	for _, r := range m.replicas[min(count, len(m.replicas)):] {
		r.phase = lost
	}
}

func (m *Machine) count(which func(*replica) bool) (n int) {
	for _, r := range m.replicas {
		if which(r) {
			n++
		}
	}
	return n
}

func (r *replica) ready() bool  { return r.phase == idle && !r.leaving }
func (r *replica) coming() bool { return r.aside && r.phase < idle }

// muster makes members of the replicas that are ready, and reports whether the group is to start now.
func (m *Machine) muster() bool {
	e, ready, coming := m.elastic, m.count((*replica).ready), m.count((*replica).coming)
	if ready < e.least {
		m.fallShort(ready, coming)
		return false
	}
	if e.due.IsZero() {
		e.due = m.now.Add(gatherWait)
	}
	if !e.formed && coming > 0 && m.now.Before(e.due) {
		return false
	}
	e.formed, e.due, e.giveUp = true, time.Time{}, time.Time{}
	attempt := slices.MaxFunc(m.replicas, func(a, b *replica) int { return a.attempt - b.attempt }).attempt
	for _, r := range m.replicas {
		r.aside, r.attempt = !r.ready(), attempt
	}
	m.announce("attempt %d has %d of at most %s, and a world size of %d",
		attempt+1, ready, units.Count(len(m.replicas), "replica"), ready*m.host().role.Procs)
	return true
}

func (m *Machine) fallShort(ready, coming int) {
	e := m.elastic
	if e.due = (time.Time{}); e.giveUp.IsZero() {
		e.giveUp = m.now.Add(JoinLimit)
	}
	shortage := fmt.Sprintf("the group needs %s and has %d", units.Count(e.least, "replica"), ready)
	switch hopeless := e.granted > 0 && ready+coming < e.least || !m.now.Before(e.giveUp); {
	case hopeless && e.lastLoss != nil:
		failure := *e.lastLoss
		failure.Message += "; " + shortage
		m.fail(failure)
	case hopeless:
		const hint = "check that the others' nodes run and can reach the first"
		message := fmt.Sprintf("%s after %s; %s", shortage, JoinLimit, hint)
		m.fail(spec.Failure{Reason: spec.ReasonStart, ExitCode: 1, Message: message})
	case e.formed:
		m.notice(m.host(), shortage+", so it waits")
	}
}

// shrink restarts the group without a member. With a warning, that member is still there, and all get their grace period.
func (m *Machine) shrink(r *replica, failure spec.Failure, warning string) {
	if m.elastic.lastLoss = &failure; r.aside || r.finished || m.ending != nil {
		return
	}
	if _, between := m.starts[wholeJob]; between {
		m.announce("%v", &failure)
		return
	}
	if len(m.incidents) == 0 {
		m.openIncident(wholeJob).warning = warning
	}
	if open := m.incidents[0]; open.loss == nil {
		open.resizing, open.loss = true, &failure
	}
}

// grow restarts a group that is running well, and has replicas to add.
func (m *Machine) grow() {
	e := m.elastic
	if _, between := m.starts[wholeJob]; e == nil || between {
		return
	}
	steady := m.ending == nil && len(m.incidents) == 0 && m.count(func(r *replica) bool { return !r.aside && len(r.evidence) > 0 }) == 0
	switch {
	case !steady || m.count(func(r *replica) bool { return r.aside && r.ready() }) == 0:
		e.due = time.Time{}
	case e.due.IsZero():
		wait := longestGrowWait
		for _, r := range m.replicas {
			if r.aside && r.ready() {
				wait = min(wait, growWait<<(2*min(max(r.briefStays-1, 0), 8)))
			}
		}
		e.due = m.now.Add(wait)
	case !m.now.Before(e.due):
		open := m.openIncident(wholeJob)
		open.resizing, open.warning = true, terminate
	}
}

func (m *Machine) resize(open *incident) {
	text := "more replicas are ready, so the group restarts to take them in; this uses no retry"
	if open.loss != nil {
		text = fmt.Sprintf("%v; the group restarts without it, which uses no retry", open.loss)
	}
	m.journal(journal.Event{Kind: journal.Resized, Failure: open.loss, Text: text})
}
