package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// The cluster is asked again after an eighth of the time for which nothing has changed, within these bounds.
const (
	shortestPause = 100 * time.Millisecond
	longestPause  = 5 * time.Second
)

// A look is what the cluster last said of a job.
type look struct {
	jobdir.Presence
	pods           []core.Pod
	version        string
	asked, changed time.Time
}

func (k *kubernetes) probe(ctx context.Context, dir jobdir.Dir, record jobdir.Record) jobdir.Presence {
	if _, err := os.Stat(endedMark(dir)); err == nil {
		return jobdir.Presence{}
	}
	return k.look(ctx, dir, record).Presence
}

// endedMark exists once the folder's journals are the job's last, which spares asking again.
func endedMark(dir jobdir.Dir) string { return filepath.Join(string(dir), "ended") }

func (k *kubernetes) look(ctx context.Context, dir jobdir.Dir, record jobdir.Record) look {
	if submitting, _ := dir.Alive(); submitting {
		return look{Presence: jobdir.Presence{State: spec.Pending, Message: "it is being submitted"}}
	}
	k.mu.Lock()
	last := k.looks[record.Handle.ID]
	k.mu.Unlock()
	if time.Since(last.asked) < min(max(time.Since(last.changed)/8, shortestPause), longestPause) {
		return last
	}
	next := look{changed: last.changed}
	a, err := k.apiOf(record.Config)
	if err == nil {
		err = next.ask(ctx, a, dir, record)
	}
	if err != nil {
		next.Presence = jobdir.Presence{State: spec.Unknown, Message: fmt.Sprintf("%v; that does not end the job", err)}
	}
	if next.asked = time.Now(); next.version != last.version || last.asked.IsZero() {
		next.changed = next.asked
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.looks[record.Handle.ID] = next
	return next
}

func (l *look) ask(ctx context.Context, a *api, dir jobdir.Dir, record jobdir.Record) error {
	id := record.Handle.ID
	// In this order, the state of a job whose pods have ended is complete.
	var pods core.PodList
	var state core.ConfigMap
	if err := a.get(ctx, ofJob("pods", id), &pods); err != nil {
		return err
	}
	l.pods = slices.DeleteFunc(pods.Items, func(pod core.Pod) bool { return pod.Labels[roleLabel] == "" })
	if err := a.get(ctx, "configmaps/"+nameOf(id), &state); hasCode(err, http.StatusNotFound) {
		l.Ending = failed(spec.ReasonNodeLost, "its objects have been deleted from the cluster")
		return nil
	} else if err != nil {
		return err
	}
	if _, err := copyJournals(state, dir); err != nil {
		return err
	}
	events, err := dir.Events()
	if err != nil {
		return err
	}
	var running, waiting int
	l.version = state.ResourceVersion
	for _, pod := range l.pods {
		// A pod's phase lags, so one may have done all its work while still pending.
		switch l.version += pod.ResourceVersion; {
		case pod.Status.Phase == core.PodRunning, pod.Status.Phase == core.PodPending && pod.Spec.NodeName != "" && joined(record, events, pod):
			running++
		case pod.Status.Phase == core.PodPending:
			waiting++
		}
	}
	cancelled, complete := state.Data[cancelKey] != "", running >= len(record.Request.Tasks)
	ending := finalEnding(record.App, events)
	switch l.State = spec.Running; {
	case ending != nil && running+waiting == 0:
		l.State = ""
		return os.WriteFile(endedMark(dir), nil, 0o600)
	case ending != nil && running == 0:
		return suspend(ctx, a, record) // withdraws the pods that never arrived
	case ending == nil && cancelled && !begun(events):
		// The coordinator, if there is one, would wait for the missing pods.
		if running+waiting == 0 {
			l.State, l.Ending, l.Overrules = "", &journal.Event{State: spec.Cancelled}, true
		}
		return suspend(ctx, a, record)
	case complete || ending != nil || begun(events) && running > 0:
		return nil
	case cancelled && running == 0:
		l.State, l.Ending, l.Overrules = "", &journal.Event{State: spec.Cancelled}, true
		return suspend(ctx, a, record)
	}
	if err := l.explain(ctx, a, id, len(events) > 0); err != nil || l.State != "" {
		return err
	}
	return suspend(ctx, a, record)
}

// taskOf returns which replica a pod is.
func taskOf(record jobdir.Record, pod core.Pod) (role string, replica int) {
	index, _ := strconv.Atoi(pod.Labels[roleLabel])
	replica, _ = strconv.Atoi(pod.Annotations[batch.JobCompletionIndexAnnotation])
	return record.App.Roles[min(max(index, 0), len(record.App.Roles)-1)].Name, replica
}

// joined reports whether the pod's replica has reached a coordinator.
func joined(record jobdir.Record, events []journal.Event, pod core.Pod) bool {
	role, replica := taskOf(record, pod)
	return slices.ContainsFunc(events, func(e journal.Event) bool {
		return e.Kind == journal.ReplicaChanged && e.Role == role && e.Replica == replica
	})
}

// begun reports whether the job's latest life has had all its replicas, and goes on.
func begun(events []journal.Event) bool {
	for _, event := range slices.Backward(events) {
		if event.Kind == journal.Requeued || event.Kind == journal.Ended {
			return false
		} else if event.State == spec.Running {
			return true
		}
	}
	return false
}

func failed(reason spec.Reason, message string) *journal.Event {
	return &journal.Event{State: spec.Failed, Failure: &spec.Failure{Reason: reason, ExitCode: 1, Message: message}}
}

// suspend removes the job's unfinished pods, and keeps the others with their logs.
func suspend(ctx context.Context, a *api, record jobdir.Record) error {
	for index := range record.App.Roles {
		job := "jobs/" + jobNameOf(record.Handle.ID, index)
		var err error
		if record.Config.Text("queue") != "" { // Kueue would admit it again
			err = a.call(ctx, http.MethodDelete, job+"?propagationPolicy=Background", nil, nil)
		} else {
			err = a.call(ctx, http.MethodPatch, job, map[string]any{"spec": map[string]bool{"suspend": true}}, nil)
		}
		if err != nil && !hasCode(err, http.StatusNotFound) && !hasCode(err, http.StatusUnprocessableEntity) {
			return err
		}
	}
	return nil
}
