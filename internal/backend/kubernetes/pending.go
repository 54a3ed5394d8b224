package kubernetes

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/spec"
)

// explainMissingPods finds out why a job lacks pods, and whether it will ever get them. A Job that is stuck has no
// condition that says so.
func (v *view) explainMissingPods(ctx context.Context, a *api, id string, everRan bool) error {
	var jobs batch.JobList
	if err := a.get(ctx, ofJob("jobs", id), &jobs); err != nil {
		return err
	}
	v.State = spec.Pending
	for _, pod := range v.pods {
		if why := podTrouble(ctx, a, pod); why != "" {
			v.Message = fmt.Sprintf("pod %s %s", pod.Name, why)
		}
		// An image that cannot run this program would fail in the same way for hours.
		if !everRan && slices.ContainsFunc(pod.Status.ContainerStatuses, couldNotStart) {
			v.fail(spec.ReasonStart, v.Message)
			return nil
		}
	}
	for _, job := range jobs.Items {
		switch {
		case job.Status.FailedIndexes != nil && *job.Status.FailedIndexes != "":
			v.fail(spec.ReasonStart, "its pods keep failing: "+v.Message)
			return nil
		case isSuspended(job):
			v.Suspended = true
			v.Message = fmt.Sprintf("Job %s is suspended, as it is until its queue admits it", job.Name)
		case v.Message == "" && job.Status.Active == 0:
			if why := lastWarning(ctx, a, job.Name); why != "" {
				v.Message = fmt.Sprintf("Job %s has no pods: %s", job.Name, why)
			}
		}
	}
	if len(jobs.Items) == 0 {
		v.fail(spec.ReasonNodeLost, "its Jobs have been deleted, or its submit was cut short")
	}
	return nil
}

func (v *view) fail(reason spec.Reason, message string) {
	v.Presence = backend.Presence{Message: v.Message, Ending: failed(reason, message), Overrules: true}
}

// couldNotStart reports whether a container exited as a shell or a runtime does when it cannot run a program.
func couldNotStart(container core.ContainerStatus) bool {
	ended := container.State.Terminated
	return ended != nil && slices.Contains([]int32{notExecutableCode, notFoundCode, startErrorCode}, ended.ExitCode)
}

// podTrouble completes a sentence about a pod that is not running as it should, or returns "".
func podTrouble(ctx context.Context, a *api, pod core.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse {
			return "cannot be placed: " + condition.Message
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, ended := container.State.Waiting, container.State.Terminated
		if waiting != nil && waiting.Message != "" {
			return fmt.Sprintf("is waiting (%s): %s", waiting.Reason, waiting.Message)
		}
		if ended != nil && ended.ExitCode != 0 {
			output := strings.TrimSpace(ended.Message)
			lastLine := output[strings.LastIndexByte(output, '\n')+1:]
			return fmt.Sprintf("exited with code %d (%s): %s", ended.ExitCode, ended.Reason, lastLine)
		}
	}
	if pod.Status.Phase != core.PodPending {
		return ""
	}
	if why := lastWarning(ctx, a, pod.Name); why != "" {
		return "is waiting: " + why
	}
	return ""
}

func lastWarning(ctx context.Context, a *api, name string) string {
	var events core.EventList
	err := a.get(ctx, "events?fieldSelector="+url.QueryEscape("type=Warning,involvedObject.name="+name), &events)
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return events.Items[len(events.Items)-1].Message
}
