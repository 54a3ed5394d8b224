package coordinator

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

const (
	// longSilence draws a warning from a role that has no hang timeout.
	longSilence = 10 * time.Minute
	// surveyLimit is how long agents have to take their ranks' stacks.
	surveyLimit = 20 * time.Second
	// keptStacks bounds a hang's record, which must fit in a ConfigMap.
	keptStacks  = 12
	timeoutCode = 124 // as timeout(1)
)

// ProgressInterval returns how often the agents of a role say that its processes have made progress.
func ProgressInterval(role spec.Role) time.Duration {
	const shortest, longest = 10 * time.Millisecond, 2 * time.Second
	if role.HangTimeout == 0 {
		return longest
	}
	return min(max(time.Duration(role.HangTimeout)/10, shortest), longest)
}

// watchOf returns the replicas whose progress counts as r's: its role's, unless it restarts alone.
func watchOf(r *replica) scope {
	if s := restartScope(r); s != wholeJob {
		return s
	}
	return scope{r.ID.Role, everyReplica}
}

// progress puts off the moment at which r's silence is too long. A service or a pool may well be idle.
func (m *Machine) progress(r *replica) {
	limit := time.Duration(r.role.HangTimeout)
	if limit == 0 {
		limit = longSilence
	}
	if !r.role.Service && !workload.Of(m.app).OnDemand {
		m.silences[watchOf(r)] = m.now.Add(limit + ProgressInterval(*r.role))
	}
}

func (r *replica) running() bool { return r.phase == busy && r.underWay }

func (m *Machine) watchSilences() {
	for s, limit := range m.silences {
		if m.now.Before(limit) {
			continue
		}
		delete(m.silences, s)
		running := slices.DeleteFunc(m.within(s), func(r *replica) bool { return !r.running() })
		switch {
		case len(running) == 0 || m.ending != nil:
		case running[0].role.HangTimeout > 0:
			m.survey(running, true).hung = running[0]
		default:
			m.announce("warning: %s has written and reported nothing for %s; corral stacks shows where its ranks are, "+
				"and --hang_timeout would restart it", s, units.FormatDuration(longSilence))
		}
	}
}

// A survey collects stacks, for a client or because of a hang.
type survey struct {
	id      int
	until   time.Time
	awaited map[*replica]bool
	samples []spec.Stack
	// hung is a replica of those that went silent, in attempt.
	hung    *replica
	attempt int
	// stuck is the evidence that stands if all ranks wait for each other.
	stuck *cause.Evidence
}

// StackDump asks for the stacks of every rank that is running. They come in the Actions, under the id that it returns.
func (m *Machine) DumpStacks(now time.Time, allThreads bool) (id int, actions Actions) {
	m.now = now
	id = m.survey(slices.DeleteFunc(slices.Clone(m.replicas), func(r *replica) bool { return !r.underWay }), allThreads).id
	return id, m.Tick(now)
}

func (m *Machine) survey(replicas []*replica, allThreads bool) *survey {
	m.surveyed++
	s := &survey{id: m.surveyed, until: m.now.Add(surveyLimit), awaited: map[*replica]bool{}}
	for _, r := range replicas {
		s.awaited[r], s.attempt = true, r.attempt
		m.order(r, Order{Dump: &StackDump{ID: s.id, AllThreads: allThreads}})
	}
	m.surveys = append(m.surveys, s)
	return s
}

func (m *Machine) collect(r *replica, answer StackDump) {
	for _, s := range m.surveys {
		if s.id == answer.ID && s.awaited[r] {
			delete(s.awaited, r)
			s.samples = append(s.samples, answer.Stacks...)
		}
	}
}

func (m *Machine) finishSurveys() {
	m.surveys = slices.DeleteFunc(m.surveys, func(s *survey) bool {
		for r := range s.awaited {
			if r.phase != lost && m.now.Before(s.until) {
				return false
			}
		}
		for r := range s.awaited {
			for place := range r.role.ProcessesPerReplica() {
				s.samples = append(s.samples, spec.Stack{Role: r.ID.Role, Ranks: []int{r.firstRank + place}, Hosts: []string{r.Hostname}, Note: stacks.Silent})
			}
		}
		switch groups := stacks.Group(s.samples); {
		case s.hung != nil:
			m.declareHang(s, groups)
		case s.stuck != nil:
			m.judgeStuck(s, groups)
		default:
			m.actions.Dumps = append(m.actions.Dumps, StackDump{ID: s.id, Stacks: groups})
		}
		return true
	})
}

func (m *Machine) declareHang(s *survey, groups []spec.Stack) {
	r := s.hung
	_, revived := m.silences[watchOf(r)]
	if revived || m.incidentOf(r) != nil || r.attempt != s.attempt || !slices.ContainsFunc(m.within(watchOf(r)), (*replica).running) {
		return
	}
	if len(groups) == 0 { // the ranks have yet to start
		m.progress(r)
		return
	}
	// Imports can outlast the timeout, and say nothing. They are no hang while they get on.
	if where := fmt.Sprint(s.attempt, groups); stacks.Importing(groups) && where != r.importing && m.now.Sub(r.started) < longSilence {
		r.importing = where
		m.progress(r)
		return
	}
	limit, first := time.Duration(r.role.HangTimeout), groups[0]
	f := spec.Failure{
		Reason: spec.ReasonHang, Role: r.ID.Role, Attempt: s.attempt, ExitCode: timeoutCode, Location: stacks.Location(first),
		Stacks: groups[:min(len(groups), keptStacks)], Message: fmt.Sprintf("hung: there was no progress for %s", limit),
	}
	switch {
	case first.Suspect == stacks.CannotRun:
		f.Message = fmt.Sprintf("is %s, and there was no progress for %s", first.Note, limit)
	case first.Suspect != "":
		f.Message += "; " + first.Suspect
	case len(s.samples) > 1:
		f.Message += ", and no rank stands out"
	}
	if first.Suspect != "" || len(s.samples) == 1 {
		f.Rank = &first.Ranks[0]
		for _, other := range m.within(watchOf(r)) {
			if other.firstRank <= *f.Rank {
				r = other
			}
		}
	}
	f.Replica, f.Hostname = r.ID.Replica, r.Hostname
	m.onEvidence(r, cause.Evidence{Kind: cause.Hung, Failure: f})
}
