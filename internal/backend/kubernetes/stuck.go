package kubernetes

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/spec"
)

// explain finds why a job lacks pods. A stuck Job has no condition that says so.
func (l *look) explain(ctx context.Context, a *api, id string, everRan bool) error {
	var jobs batch.JobList
	if err := a.get(ctx, ofJob("jobs", id), &jobs); err != nil {
		return err
	}
	l.State = spec.Pending
	for _, pod := range l.pods {
		if why := podTrouble(ctx, a, pod); why != "" {
			l.Message = fmt.Sprintf("pod %s %s", pod.Name, why)
		}
		// An image that cannot run this program would fail the same way for hours.
		if !everRan && slices.ContainsFunc(pod.Status.ContainerStatuses, couldNotStart) {
			l.State, l.Ending, l.Overrules = "", failed(spec.ReasonStart, l.Message), true
			return nil
		}
	}
	for _, job := range jobs.Items {
		switch {
		case job.Status.FailedIndexes != nil && *job.Status.FailedIndexes != "":
			l.State, l.Ending, l.Overrules = "", failed(spec.ReasonStart, "its pods keep failing: "+l.Message), true
			return nil
		case job.Spec.Suspend != nil && *job.Spec.Suspend:
			l.Suspended = true
			l.Message = fmt.Sprintf("Job %s is suspended, as it is until its queue admits it", job.Name)
		case l.Message == "" && job.Status.Active == 0:
			if why := lastWarning(ctx, a, job.Name); why != "" {
				l.Message = fmt.Sprintf("Job %s has no pods: %s", job.Name, why)
			}
		}
	}
	if len(jobs.Items) == 0 {
		l.State, l.Ending, l.Overrules = "", failed(spec.ReasonNodeLost, "its Jobs have been deleted, or its submit was cut short"), true
	}
	return nil
}

// couldNotStart knows the codes of a shell, and of a runtime, that cannot run a program.
func couldNotStart(container core.ContainerStatus) bool {
	ended := container.State.Terminated
	return ended != nil && 126 <= ended.ExitCode && ended.ExitCode <= 128
}

// podTrouble completes a sentence about a pod that is not running as it should, or returns "".
func podTrouble(ctx context.Context, a *api, pod core.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse {
			return "cannot be placed: " + condition.Message
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Message != "" {
			return fmt.Sprintf("is waiting (%s): %s", waiting.Reason, waiting.Message)
		}
		if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 {
			said := strings.TrimSpace(ended.Message)
			return fmt.Sprintf("exited with code %d (%s): %s", ended.ExitCode, ended.Reason, said[strings.LastIndexByte(said, '\n')+1:])
		}
	}
	if pod.Status.Phase == core.PodPending {
		if why := lastWarning(ctx, a, pod.Name); why != "" {
			return "is waiting: " + why
		}
	}
	return ""
}

func lastWarning(ctx context.Context, a *api, object string) string {
	var events core.EventList
	if a.get(ctx, "events?fieldSelector="+url.QueryEscape("type=Warning,involvedObject.name="+object), &events) != nil || len(events.Items) == 0 {
		return ""
	}
	return events.Items[len(events.Items)-1].Message
}
