package kubernetes

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/backend/remote"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
)

func (k *kubernetes) Logs(
	ctx context.Context, record jobdir.Record, query backend.LogQuery, emit func(scheduler.Output) error,
) error {
	a, err := k.apiOf(record.Config)
	if err != nil {
		return err
	}
	return remote.ReadLogs(ctx, podLogs{k, a, record}, k.jobs.Dir(record.Handle.ID), record, query, emit)
}

// podLogs is the remote.LogSource of one job: the logs that the kubelets keep of its pods.
type podLogs struct {
	cluster *kubernetes
	api     *api
	record  jobdir.Record
}

func (p podLogs) Look(ctx context.Context) (backend.Presence, []remote.Log) {
	v := p.cluster.view(ctx, p.record)
	logs := make([]remote.Log, len(v.pods))
	for i, pod := range v.pods {
		complete := pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed
		logs[i] = remote.Log{Name: pod.Name, Started: pod.Spec.NodeName != "", Complete: complete}
		logs[i].Role, logs[i].Replica = replicaOf(p.record, pod)
	}
	return v.Presence, logs
}

func (p podLogs) Open(ctx context.Context, pod string, since time.Time) (io.ReadCloser, error) {
	resource := "pods/" + pod + "/log?timestamps=true&container=" + containerName
	if !since.IsZero() {
		resource += "&sinceTime=" + since.UTC().Format(time.RFC3339)
	}
	body, err := p.api.open(ctx, http.MethodGet, resource, nil, "*/*")
	if hasCode(err, http.StatusNotFound) || hasCode(err, http.StatusBadRequest) { // it is gone, or has not started
		return nil, fs.ErrNotExist
	}
	return body, err
}

func (podLogs) ExplainGap(pod string, lines int) string {
	const remedy = "; a job with -cfg volume=CLAIM keeps it, for corral log without -t"
	if pod == "" {
		return "a pod of this job was deleted, and its log with it" + remedy
	}
	return fmt.Sprintf("the kubelet has rotated about %d lines out of the log of pod %s", lines, pod) + remedy
}

func (p podLogs) KeepsFiles() bool { return hasVolume(p.record.Config) }

func (p podLogs) FetchFiles(ctx context.Context, destination string) error {
	err := p.cluster.Copy(ctx, p.record, layoutOf(p.record.Job).LogDir, destination)
	if err != nil {
		return fmt.Errorf("fetch the logs from the volume: %w", err)
	}
	return nil
}
