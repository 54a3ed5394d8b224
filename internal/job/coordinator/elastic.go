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
	// growWait delays growth, so that replicas which return together cost one restart. It quadruples, up to
	// longestGrowWait, each time that a replica is lost again within steadyAfter. Otherwise one bad node could keep the
	// group from ever finishing.
	growWait        = time.Second
	longestGrowWait = 5 * time.Minute
	steadyAfter     = 10 * time.Minute
)

// An elasticGroup is the state of a group whose size may change. Its members are the replicas that are not on standby,
// and always include the coordinator's.
type elasticGroup struct {
	minReplicas int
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

func (r *replica) ready() bool   { return r.phase == idle && !r.leaving }
func (r *replica) joining() bool { return r.standby && r.phase < idle }

// formGroup reports whether the group is to start now and, if so, makes the replicas that are ready its members.
func (m *Machine) formGroup() bool {
	e, ready, joining := m.elastic, m.count((*replica).ready), m.count((*replica).joining)
	if ready < e.minReplicas {
		m.onShortage(ready, joining)
		return false
	}
	if e.due.IsZero() {
		e.due = m.now.Add(gatherWait)
	}
	if !e.formed && joining > 0 && m.now.Before(e.due) {
		return false
	}
	e.formed, e.due, e.giveUp = true, time.Time{}, time.Time{}
	attempt := slices.MaxFunc(m.replicas, func(a, b *replica) int { return a.attempt - b.attempt }).attempt
	for _, r := range m.replicas {
		r.standby, r.attempt = !r.ready(), attempt
	}
	m.announce("attempt %d has %d of at most %s, and a world size of %d",
		attempt+1, ready, units.Count(len(m.replicas), "replica"), ready*m.host().role.Procs)
	return true
}

// onShortage waits for more replicas, or fails the job if enough cannot come.
func (m *Machine) onShortage(ready, joining int) {
	e := m.elastic
	e.due = time.Time{}
	if e.giveUp.IsZero() {
		e.giveUp = m.now.Add(JoinLimit)
	}
	shortage := fmt.Sprintf("the group needs %s and has %d", units.Count(e.minReplicas, "replica"), ready)
	hopeless := e.granted > 0 && ready+joining < e.minReplicas || !m.now.Before(e.giveUp)
	switch {
	case hopeless && e.lastLoss != nil:
		failure := *e.lastLoss
		failure.Message += "; " + shortage
		m.fail(failure)
	case hopeless:
		const hint = "check that the others' nodes run and can reach the first"
		message := fmt.Sprintf("%s after %s; %s", shortage, JoinLimit, hint)
		m.fail(spec.Failure{Reason: spec.ReasonStart, ExitCode: 1, Message: message})
	case e.formed:
		m.noticeOnce(m.host(), shortage+", so it waits")
	}
}

// shrink restarts the group without a member. If a warning signal is given, that member is still running, and all
// members get their grace period.
func (m *Machine) shrink(r *replica, failure spec.Failure, warning string) {
	m.elastic.lastLoss = &failure
	if r.standby || r.finished || m.ending != nil {
		return
	}
	if _, between := m.pendingStarts[wholeJob]; between {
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
	if _, between := m.pendingStarts[wholeJob]; e == nil || between {
		return
	}
	exiting := func(r *replica) bool { return !r.standby && len(r.evidence) > 0 }
	steady := m.ending == nil && len(m.incidents) == 0 && m.count(exiting) == 0
	switch {
	case !steady || m.count(func(r *replica) bool { return r.standby && r.ready() }) == 0:
		e.due = time.Time{}
	case e.due.IsZero():
		wait := longestGrowWait
		for _, r := range m.replicas {
			if r.standby && r.ready() {
				wait = min(wait, growWait<<(2*min(max(r.earlyLosses-1, 0), 8)))
			}
		}
		e.due = m.now.Add(wait)
	case !m.now.Before(e.due):
		open := m.openIncident(wholeJob)
		open.resizing, open.warning = true, terminate
	}
}

func (m *Machine) recordResize(open *incident) {
	text := "more replicas are ready, so the group restarts to take them in; this uses no retry"
	if open.loss != nil {
		text = fmt.Sprintf("%v; the group restarts without it, which uses no retry", open.loss)
	}
	m.journal(journal.Event{Kind: journal.Resized, Failure: open.loss, Text: text})
}
