// Package kubernetes runs each role as an Indexed Job, with built-in kinds only.
//
// A ConfigMap holds a job's definition and journals, and owns its other objects.
// This program and the workspace reach the pods in more ConfigMaps, so a pod can
// start, or be replaced, after the client has gone.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

const (
	jobLabel  = "corral.job"
	roleLabel = "corral.role"

	// The keys of a job's ConfigMap, beside its journals.
	recordKey = "job.json"
	cancelKey = "cancel"
)

type kubernetes struct {
	jobdir.Store

	mu    sync.Mutex
	apis  map[[2]string]*api
	looks map[string]look
}

// Definition declares the Kubernetes back end.
var Definition = backend.Definition{
	Name:         name,
	Capabilities: backend.Capabilities{Containers: true},
	IgnoredOptions: spec.RunOptions{
		{Name: "image_repo", Type: spec.StringOption, Help: "the code travels without a new image"},
		{Name: "quiet", Type: spec.BoolOption, Help: "no image is built"},
		{Name: "validate_spec", Type: spec.BoolOption, Help: "the cluster checks the job at submit"},
		{Name: "reserved_millicpu", Type: spec.IntOption, Help: "use patch to change a pod's requests"},
		{Name: "reserved_memmb", Type: spec.IntOption, Help: "use patch to change a pod's requests"},
		{Name: "efa_device_count", Type: spec.IntOption, Help: "set devices in a [resource:NAME] of the config"},
	},
	New: open,
}

const name = "kubernetes"

func open(home string) backend.Scheduler {
	k := &kubernetes{apis: map[[2]string]*api{}, looks: map[string]look{}}
	k.Store = jobdir.Store{Home: home, Scheduler: name, Remote: true, Probe: k.probe, Tunnel: k.tunnel}
	return k
}

// nameOf returns the name of a job's objects. A Service's must start with a letter.
func nameOf(id string) string {
	if id[0] < 'a' {
		return "j" + id
	}
	return id
}

func jobNameOf(id string, role int) string { return fmt.Sprintf("%s-%d", nameOf(id), role) }

// apiOf returns the cluster and namespace that a job's options name.
func (k *kubernetes) apiOf(config spec.RunConfig) (a *api, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	place := [2]string{config.Text("context"), config.Text("namespace")}
	if k.apis[place] == nil {
		if a, err = connect(place[0], place[1]); err != nil {
			return nil, err
		}
		k.apis[place] = a
	}
	return k.apis[place], nil
}

func (k *kubernetes) open(id string) (*api, jobdir.Record, error) {
	_, record, err := k.Open(id)
	if err != nil {
		return nil, record, err
	}
	a, err := k.apiOf(record.Config)
	return a, record, err
}

func (k *kubernetes) Check(ctx context.Context) (string, error) {
	a, err := k.apiOf(nil)
	if err == nil {
		err = a.get(ctx, "jobs?limit=1", new(batch.JobList))
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("namespace %s at %s", a.namespace, a.config.Host), reexec.CheckAgent(archOf(nil, candidates(ctx, a, nil)))
}

func (k *kubernetes) Submit(ctx context.Context, plan *scheduler.Plan, _ *scheduler.Attachment) error {
	planned, ours := plan.Request.(request)
	if !ours {
		return errors.New("the plan is not Kubernetes's")
	}
	a, err := k.apiOf(plan.Job.Config)
	if err != nil {
		return err
	}
	record, submitting, err := k.Create(plan.Job, planned.Request)
	if err != nil {
		return err
	}
	defer submitting.Close()
	id := record.Handle.ID
	made, err := create(ctx, a, k.Dir(id), record)
	if err == nil {
		return nil
	}
	if hasCode(err, http.StatusForbidden) {
		err = fmt.Errorf("%w; the manual lists the rights that Corral needs", err)
	}
	if made {
		err = errors.Join(err, removeAll(context.WithoutCancel(ctx), a, id))
	}
	return errors.Join(fmt.Errorf("submit to Kubernetes: %w", err), os.RemoveAll(string(k.Dir(id))))
}

// Cancel asks the job's first pod to end it. The next probe withdraws a job whose pods cannot.
func (k *kubernetes) Cancel(ctx context.Context, id string, force bool) error {
	a, record, err := k.open(id)
	if err != nil || k.probe(ctx, k.Dir(id), record).State == "" {
		return err
	}
	k.mu.Lock()
	delete(k.looks, id)
	k.mu.Unlock()
	return a.setState(ctx, id, cancelKey, map[bool]string{false: "gently", true: "now"}[force])
}

// Delete removes the job's objects. Its folder on a volume stays.
func (k *kubernetes) Delete(ctx context.Context, id string, force bool) error {
	a, record, err := k.open(id)
	if err == nil {
		if state := k.probe(ctx, k.Dir(id), record).State; state == spec.Running || state == spec.Pending {
			return fmt.Errorf("%s has not ended; cancel it first", id)
		}
		err = removeAll(ctx, a, id)
	}
	if err != nil && !force {
		return fmt.Errorf("%w; --force forgets the job anyway", err)
	}
	return os.RemoveAll(string(k.Dir(id)))
}

// removeAll deletes the job's ConfigMap, and waits for the cluster to collect what that owned.
func removeAll(ctx context.Context, a *api, id string) error {
	ctx, cancel := context.WithTimeout(ctx, 4*requestLimit)
	defer cancel()
	if err := a.call(ctx, http.MethodDelete, "configmaps/"+nameOf(id)+"?propagationPolicy=Background", nil, nil); err != nil && !hasCode(err, http.StatusNotFound) {
		return err
	}
	for _, kind := range []string{"jobs", "pods", "services"} {
		for pacer := new(poll.Pacer); ; {
			var left struct{ Items []core.ObjectReference }
			if err := a.get(ctx, ofJob(kind, id), &left); hasCode(err, http.StatusForbidden) || err == nil && len(left.Items) == 0 {
				break
			} else if err != nil {
				return err
			}
			if err := pacer.Wait(ctx, false); err != nil {
				return fmt.Errorf("its %s are still being removed: %w", kind, err)
			}
		}
	}
	return nil
}
