// Package coordinator decides for a whole job: when replicas start, stop and
// restart, and how the job ends. Machine holds the rules; Serve connects it to
// agents and a journal. The restart rule is in restart.go.
package coordinator

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// Actions are what must be done after a step: first the events, then the orders.
type Actions struct {
	Events []journal.Event
	Orders []Dispatch
	// Dumps are those that clients asked for, and are now complete.
	Dumps []StackDump
	// Saves is set when they have changed.
	Saves *journal.Saves
}

// A Dispatch is an order and who gets it.
type Dispatch struct {
	To    ReplicaID
	Order Order
}

// A Machine turns reports and the passing of time into actions. It does no I/O.
type Machine struct {
	app      spec.App
	replicas []*replica
	byID     map[ReplicaID]*replica
	// began is where timeouts count from, so it is earlier by the time of past lives.
	began, lifeBegan, joinBy time.Time

	starts    map[scope]time.Time // the scopes that wait to start, and not before when
	incidents []*incident
	retries   map[scope]retryCount
	noticed   map[string]bool
	elastic   *elastic // nil for a job of fixed size

	silences map[scope]time.Time // when each would have lasted too long
	surveys  []*survey
	surveyed int

	saves  journal.Saves
	stalls stalls
	// gotFurther says that this life has saved something new.
	savesChanged, gotFurther   bool
	limitNear, stoppedForLimit bool

	ending *journal.Event // set once the outcome is certain
	ended  bool

	now, lastEvent time.Time
	actions        Actions
}

type phase int

const (
	absent phase = iota
	busy
	stopping
	idle
	lost
)

type replica struct {
	Join
	role      *spec.Role
	phase     phase
	attempt   int // -1 before the first
	started   time.Time
	storePort int
	// evidence is from the latest attempt.
	evidence cause.Case
	// finished says that every process of the latest attempt exited 0 unprompted.
	finished bool
	// saved says that the latest attempt has.
	saved bool
	// underWay says that it has an attempt's processes, whose ranks begin at firstRank.
	underWay  bool
	firstRank int
	// briefStays counts the times in a row that it has left an elastic group soon after a start.
	briefStays int
	// stopBy is when it counts as lost, if it is still stopping.
	stopBy time.Time
	// importing is where its role's ranks were when they were last found silent in an import.
	importing string
	// aside says that an elastic group does without it for now, and leaving that it goes once it is idle.
	elastic, aside, leaving bool
}

// terminate is the warning that comes by no signal of its own.
const terminate, terminatedCode = "SIGTERM", 143

// stopMargin is how long a replica may take to stop, beyond its grace period.
const stopMargin = 30 * time.Second

// JoinLimit is how long replicas have to arrive once the first has. It allows for pulling an image.
const JoinLimit = 10 * time.Minute

// NewMachine returns the machine for a job that has just been given its machines.
func NewMachine(app spec.App, now time.Time) *Machine {
	m := &Machine{
		app: app, began: now, lifeBegan: now, joinBy: now.Add(JoinLimit), now: now,
		byID: map[ReplicaID]*replica{}, starts: map[scope]time.Time{wholeJob: now},
		retries: map[scope]retryCount{}, noticed: map[string]bool{}, silences: map[scope]time.Time{},
	}
	for i := range app.Roles {
		role := &app.Roles[i]
		for index := range role.NumReplicas {
			r := &replica{Join: Join{ID: ReplicaID{role.Name, index}}, role: role, attempt: -1, elastic: app.Elastic(), aside: app.Elastic() && index != HostReplica}
			m.replicas, m.byID[r.ID] = append(m.replicas, r), r
		}
	}
	if app.Elastic() {
		m.elastic = &elastic{least: app.Roles[0].MinReplicas}
	}
	return m
}

// Expects reports whether id is a replica of the job that has yet to join, or a spare one's replacement.
func (m *Machine) Expects(id ReplicaID) bool {
	r := m.byID[id]
	return r != nil && (r.phase == absent || m.spare(r) && m.ending == nil)
}

// Ended reports whether the job's ending has been recorded.
func (m *Machine) Ended() bool { return m.ended }

// routine reports whether a report is one that all replicas send at about the same time. A Tick looks
// at every replica, so one may follow several of these. It must come before any other report.
func (m *Machine) routine(report Report) bool {
	if join := report.Join; join != nil {
		return m.byID[join.ID] != nil && m.byID[join.ID].phase == absent
	}
	return report.Evidence != nil || report.Idle != nil || report.Progress || report.Notice != "" ||
		report.Saved != nil || report.Wrote != 0 || report.Resumes
}

// take takes a report from a replica that it expected. A Tick must follow.
func (m *Machine) take(now time.Time, from ReplicaID, report Report) {
	m.now = now
	switch r := m.byID[from]; {
	case m.ended:
	case report.Join != nil:
		m.join(r, *report.Join)
	case report.Progress:
		m.progress(r)
	case report.Saved != nil:
		m.noteSave(r, *report.Saved)
	case report.Stuck != nil:
		m.lookAtPeers(r, *report.Stuck)
	case report.Wrote != 0:
		m.noteWork(report.Wrote)
	case report.Resumes:
		m.saves.Resumes, m.savesChanged = true, m.savesChanged || !m.saves.Resumes
	case report.TimeLimit:
		m.limitNear = true
	case report.Dump != nil:
		m.collect(r, *report.Dump)
	case report.Signal != "":
		for _, each := range m.replicas {
			if each.underWay {
				m.order(each, Order{Signal: report.Signal})
			}
		}
	case report.Evidence != nil && r.phase != lost:
		m.onEvidence(r, *report.Evidence)
	case report.Idle != nil && r.phase != lost:
		m.rest(r, *report.Idle)
	case report.Notice != "":
		m.noticeOnce(r, report.Notice, report.Gap)
	case report.Abort != nil:
		m.onAbort(r, *report.Abort)
	case report.Finish:
		m.conclude(journal.Event{State: spec.Succeeded})
	case report.Cancel:
		m.conclude(journal.Event{State: spec.Cancelled})
	case report.Lost != nil:
		m.onLoss(*report.Lost)
	}
}

// Tick does whatever has become due. Call it at Deadline.
func (m *Machine) Tick(now time.Time) Actions {
	m.now = now
	if !m.ended {
		if m.done() {
			m.conclude(journal.Event{State: spec.Succeeded})
		}
		m.enforceTimeouts()
		m.heedTimeLimit()
		m.giveUpOnLate()
		m.watchSilences()
		m.finishSurveys()
		m.grow()
		m.advanceIncidents()
		m.startDue()
		m.windDown()
	}
	if m.savesChanged {
		m.actions.Saves, m.savesChanged = new(m.saves.Clone()), false
	}
	return m.flush()
}

func (m *Machine) flush() Actions {
	actions := m.actions
	m.actions = Actions{}
	return actions
}

// Deadline returns when Tick next has something to do, or the zero time.
func (m *Machine) Deadline() (deadline time.Time) {
	consider := func(t time.Time) {
		if m.ending == nil && t.After(m.now) && (deadline.IsZero() || t.Before(deadline)) {
			deadline = t
		}
	}
	for _, role := range m.app.Roles {
		consider(m.began.Add(time.Duration(role.Timeout)))
	}
	for _, at := range m.starts {
		consider(at)
	}
	for _, open := range m.incidents {
		consider(open.stopAt)
	}
	for _, limit := range m.silences {
		consider(limit)
	}
	for _, s := range m.surveys {
		consider(s.until)
	}
	if m.elastic != nil {
		consider(m.elastic.due)
		consider(m.elastic.giveUp)
	}
	for _, r := range m.replicas {
		if r.phase == stopping && (deadline.IsZero() || r.stopBy.Before(deadline)) {
			deadline = r.stopBy
		}
	}
	// Even an ending waits for every replica that is required.
	if slices.ContainsFunc(m.replicas, (*replica).missing) && (deadline.IsZero() || m.joinBy.Before(deadline)) {
		return m.joinBy
	}
	return deadline
}

// done reports whether all the job's work has finished by itself.
func (m *Machine) done() bool {
	return !slices.ContainsFunc(m.replicas, (*replica).needed) &&
		!slices.ContainsFunc(m.incidents, func(open *incident) bool { return open.loss != nil })
}

// needed reports whether the job still waits for r to finish.
func (r *replica) needed() bool { return !r.finished && !r.role.Service && !r.aside }

func (r *replica) missing() bool { return r.phase == absent && !r.aside }

func (m *Machine) join(r *replica, join Join) {
	switch {
	case r.phase == absent:
	case m.elastic != nil: // it may be here before its predecessor is missed
		m.onLoss(r.ID.failure(spec.ReasonNodeLost, "was lost, and has been replaced"))
	default:
		m.starts[scope(r.ID)] = m.now
	}
	r.Join, r.phase, r.finished = join, busy, false
	m.record(r, spec.Pending)
}

func (m *Machine) rest(r *replica, offer Idle) {
	ran := r.underWay
	if r.phase, r.storePort, r.underWay = idle, offer.StorePort, false; r.leaving && m.ending == nil {
		m.release(r, *m.elastic.lastLoss)
	}
	if !ran || r.phase == lost {
		return
	}
	r.finished = len(r.evidence) > 0 && !slices.ContainsFunc(r.evidence, func(e cause.Evidence) bool { return e.Kind != cause.CleanExit })
	if r.finished {
		m.record(r, spec.Succeeded)
	}
}

// replicaOf returns the replica that a failure names.
func (m *Machine) replicaOf(failure *spec.Failure) *replica {
	return m.byID[ReplicaID{failure.Role, failure.Replica}]
}

// notice records text once between restarts, however many replicas say it.
func (m *Machine) notice(r *replica, text string) { m.noticeOnce(r, text, false) }

func (m *Machine) noticeOnce(r *replica, text string, gap bool) {
	if len(m.app.Roles) > 1 {
		text = r.ID.Role + ": " + text
	}
	if !m.noticed[text] {
		m.noticed[text] = true
		m.journal(journal.Event{Kind: journal.Noticed, Text: text, Gap: gap})
	}
}

// announce records a sentence for the user.
func (m *Machine) announce(format string, values ...any) {
	m.journal(journal.Event{Kind: journal.Noticed, Text: fmt.Sprintf(format, values...)})
}

func (m *Machine) enforceTimeouts() {
	for _, r := range m.replicas {
		limit := time.Duration(r.role.Timeout)
		if limit > 0 && !r.finished && !r.aside && m.now.Sub(m.began) >= limit && m.ending == nil {
			message := fmt.Sprintf("had not finished at its timeout of %s", limit)
			failure := r.ID.failure(spec.ReasonTimeout, message)
			failure.Attempt, failure.Hostname, failure.ExitCode = max(r.attempt, 0), r.Hostname, timeoutCode
			m.fail(failure)
		}
	}
}

func (m *Machine) giveUpOnLate() {
	for _, r := range m.replicas {
		if r.phase == stopping && !m.now.Before(r.stopBy) {
			m.order(r, Order{Exit: true})
			m.onLoss(r.ID.failure(spec.ReasonNodeLost,
				"was lost: it does not stop, so its agent is suspended or a process of it cannot be killed"))
		}
		if r.missing() && !m.now.Before(m.joinBy) {
			message := fmt.Sprintf("never arrived: it had not reached the coordinator %s after the first replica; "+
				"check that its node runs and can reach the others", JoinLimit)
			m.onLoss(r.ID.failure(spec.ReasonStart, message))
		}
	}
}

// startDue starts each waiting scope whose time has come and whose replicas are all idle.
func (m *Machine) startDue() {
	var due []*replica
	for waiting, at := range m.starts {
		if m.ending == nil && !m.now.Before(at) && m.quiet(waiting) && (m.elastic == nil || m.muster()) {
			due = append(due, m.within(waiting)...)
			delete(m.starts, waiting)
		}
	}
	if len(due) == 0 {
		return
	}
	peers, members := map[string][]Peer{}, map[string][]int{}
	for _, r := range m.within(wholeJob) {
		r.firstRank = len(members[r.ID.Role]) * r.role.ProcessesPerReplica()
		peers[r.ID.Role], members[r.ID.Role] = append(peers[r.ID.Role], r.Peer), append(members[r.ID.Role], r.ID.Replica)
	}
	packed := map[string][]byte{}
	for _, r := range due {
		if packed[r.ID.Role] == nil {
			packed[r.ID.Role] = Membership{peers, members[r.ID.Role]}.pack()
		}
		r.phase, r.attempt, r.started, r.evidence, r.finished, r.underWay = busy, r.attempt+1, m.now, nil, false, true
		r.saved = false
		m.explainRestartArgs(r)
		m.record(r, spec.Running)
		m.progress(r)
		m.order(r, Order{Start: &Start{
			Attempt: r.attempt, StorePort: m.byID[ReplicaID{r.ID.Role, 0}].storePort, Packed: packed[r.ID.Role],
			Saved: m.hasSaved(r), Notes: m.saves.NotesOf(r.owner()),
		}})
	}
}

func (m *Machine) stop(replicas []*replica, warning string) {
	for _, r := range replicas {
		if r.phase == busy {
			r.phase, r.stopBy = stopping, m.now.Add(r.role.GracePeriod()+stopMargin)
			m.order(r, Order{Stop: true, Warning: warning})
		}
	}
}

func (m *Machine) record(r *replica, state spec.State) {
	m.journal(journal.Event{
		Kind: journal.ReplicaChanged, Role: r.ID.Role, Replica: r.ID.Replica, Attempt: max(r.attempt, 0), Hostname: r.Hostname, State: state,
	})
}

func (m *Machine) journal(event journal.Event) {
	// No two share a time, which is how a reader of shortened journals knows what it has seen.
	if event.Time = m.now; !event.Time.After(m.lastEvent) {
		event.Time = m.lastEvent.Add(time.Nanosecond)
	}
	m.lastEvent = event.Time
	m.actions.Events = append(m.actions.Events, event)
}

func (m *Machine) order(r *replica, order Order) {
	if r.phase != lost && r.phase != absent {
		m.actions.Orders = append(m.actions.Orders, Dispatch{r.ID, order})
	}
}
