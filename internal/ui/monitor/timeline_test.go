package monitor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

func TestTimelineBlamesOnlyTheLaneThatFailed(t *testing.T) {
	app := spec.App{
		Roles: []spec.Role{
			{Name: "learn", NumReplicas: 2, Procs: 1}, {Name: "sim", NumReplicas: 2, RetryPolicy: spec.RetryReplica},
		},
	}
	is := func(state spec.State, role string, replica, attempt int) journal.Event {
		return journal.Event{Kind: journal.ReplicaChanged, State: state, Role: role, Replica: replica, Attempt: attempt}
	}
	events := []journal.Event{
		is(spec.Running, "learn", 0, 0), is(spec.Running, "learn", 1, 0), is(spec.Running, "sim", 0, 0),
		is(spec.Running, "sim", 1, 0),
		{Kind: journal.Restarted, Role: "sim", Replica: 1, Failure: &spec.Failure{Role: "sim", Replica: 1}},
		is(spec.Running, "sim", 1, 1),
		is(spec.Succeeded, "learn", 0, 0),
		{Kind: journal.Restarted, Replica: -1, Failure: &spec.Failure{Role: "learn", Replica: 1}},
		is(spec.Running, "learn", 0, 1), is(spec.Running, "learn", 1, 1), is(spec.Running, "sim", 0, 1),
		is(spec.Succeeded, "learn", 1, 1), is(spec.Succeeded, "learn", 0, 1),
		{Kind: journal.Ended, State: spec.Succeeded},
	}
	for i := range events {
		events[i].Time = time.Unix(int64(i), 0)
	}
	var got []string
	for _, a := range timelineOf(app, journal.Replay(app, events), events).Attempts {
		got = append(got, fmt.Sprintf("%s #%d %d-%d %s", a.Lane, a.Number, a.Started.Unix(), a.Ended.Unix(), a.State))
	}
	if want := []string{
		"learn #0 0-7 FAILED", "sim/0 #0 2-7 CANCELLED", "sim/1 #0 3-4 FAILED", "sim/1 #1 5-7 CANCELLED",
		"learn #1 8-12 SUCCEEDED", "sim/0 #1 10-13 CANCELLED",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
