package monitor

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// maxShown bounds a timeline's attempts, and also its notices. The latest are kept.
const maxShown = 500

// A Timeline is a job's attempts, and Corral's notices about it.
type Timeline struct {
	Attempts []Attempt `json:"attempts"`
	Notices  []Notice  `json:"notices"`
}

// An Attempt is one run of a Lane. A lane is a role, or a replica that restarts alone.
type Attempt struct {
	Lane    string     `json:"lane"`
	Number  int        `json:"number"`
	Started time.Time  `json:"started"`
	Ended   time.Time  `json:"ended,omitzero"`
	State   spec.State `json:"state"`
	// Failure is what ended it, in this lane or another.
	Failure *spec.Failure `json:"failure,omitempty"`

	role    string
	replica int
}

// A Notice is a message from Corral about the job.
type Notice struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

func timelineOf(app spec.App, status spec.AppStatus, events []journal.Event) Timeline {
	t, alone := Timeline{Attempts: []Attempt{}, Notices: []Notice{}}, map[string]bool{}
	for _, role := range app.Roles {
		alone[role.Name] = role.RestartsAlone() && role.NumReplicas > 1
	}
	latest := map[string]int{} // the index of each lane's latest attempt
	end := func(a *Attempt, at time.Time, state spec.State, failure *spec.Failure) {
		if a.State == spec.Running {
			a.Ended, a.State, a.Failure = at, state, failure
		}
	}
	slices.SortStableFunc(events, func(a, b journal.Event) int { return a.Time.Compare(b.Time) })
	for _, e := range events {
		if e.Text != "" {
			t.Notices = append(t.Notices, Notice{e.Time, e.Text})
		}
		lane := e.Role
		if alone[e.Role] {
			lane = fmt.Sprintf("%s/%d", e.Role, e.Replica)
		}
		index, begun := latest[lane]
		started := e.Kind == journal.ReplicaChanged && e.State == spec.Running
		succeeded := e.Kind == journal.ReplicaChanged && e.State == spec.Succeeded
		switch {
		case started && (!begun || t.Attempts[index].Number < e.Attempt):
			if begun {
				end(&t.Attempts[index], e.Time, spec.Cancelled, nil)
			}
			latest[lane] = len(t.Attempts)
			t.Attempts = append(t.Attempts, Attempt{
				Lane: lane, Number: e.Attempt, Started: e.Time, State: spec.Running, role: e.Role, replica: e.Replica,
			})
		case succeeded && begun && (alone[e.Role] || allSucceeded(status, e.Role, e.Attempt)):
			t.Attempts[index].Ended, t.Attempts[index].State = e.Time, spec.Succeeded
		case e.Kind == journal.Restarted || e.Kind == journal.Requeued || e.Kind == journal.Resized:
			for lane, index := range latest {
				a := &t.Attempts[index]
				if e.Role == "" || e.Role == a.role && (lane == a.role || e.Replica == a.replica) {
					end(a, e.Time, outcome(e.Kind == journal.Restarted || e.Failure != nil, e.Failure, a), e.Failure)
				}
			}
		}
	}
	for _, index := range latest {
		a := &t.Attempts[index]
		if status.State.Terminal() {
			end(a, status.Ended, outcome(status.Failure != nil, status.Failure, a), status.Failure)
		}
	}
	t.Attempts = t.Attempts[max(0, len(t.Attempts)-maxShown):]
	t.Notices = t.Notices[max(0, len(t.Notices)-maxShown):]
	return t
}

// outcome tells an attempt that failed from one that was stopped because another lane failed.
func outcome(failed bool, f *spec.Failure, a *Attempt) spec.State {
	inThisLane := f == nil || f.Role == "" || f.Role == a.role && (a.Lane == a.role || f.Replica == a.replica)
	if failed && inThisLane {
		return spec.Failed
	}
	return spec.Cancelled
}

func allSucceeded(status spec.AppStatus, role string, attempt int) bool {
	return slices.ContainsFunc(status.Roles, func(r spec.RoleStatus) bool {
		return r.Role == role && !slices.ContainsFunc(r.Replicas, func(s spec.ReplicaStatus) bool {
			return s.State != spec.Succeeded && s.Attempt == attempt || s.Attempt > attempt
		})
	})
}
