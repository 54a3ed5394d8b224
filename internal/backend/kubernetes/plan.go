package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/agent"
	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/job/preflight"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func (*kubernetes) Options() spec.RunOptions {
	const text = spec.StringOption
	return spec.RunOptions{
		{Name: "context", Type: text, Help: "the kubeconfig's context (default the current one)"},
		{Name: "namespace", Type: text, Help: "the namespace (default the context's)"},
		{Name: "image", Type: text, Help: "the image of roles that name none"},
		{Name: "volume", Type: text, Help: "a PersistentVolumeClaim that holds the data, and keeps the job's files and logs"},
		{Name: "service_account", Type: text, Help: "the pods' service account"},
		{Name: "priority_class", Type: text, Help: "the pods' priority class"},
		{Name: "node_selector", Type: spec.MapOption, Help: "labels that nodes must have, as KEY:VALUE"},
		{Name: "tolerations", Type: spec.ListOption, Help: "taints to tolerate, as KEY or KEY:EFFECT"},
		{Name: "pull_secrets", Type: spec.ListOption, Help: "secrets for pulling images"},
		{Name: "queue", Type: text, Help: "a Kueue queue, which admits each role's pods together"},
		{Name: "patch", Type: text, Help: "YAML or JSON to lay over each Job; list items of one name merge, and others are added"},
		{Name: "agent_image", Type: text, Help: "an image with this build of Corral at /corral, in place of uploading it"},
		{Name: "agent_path", Type: text, Help: "where pods have this build of Corral already, say on a volume"},
		{Name: "workspace_path", Type: text, Help: "where pods have the code already, say under /corral/volume, to run there with no snapshot"},
		{Name: "max_workspace", Type: text, Default: "30MiB", Help: "the largest snapshot of the code to accept"},
	}
}

type request struct {
	jobdir.Request
	// Jobs are for show: they lack the chunks, which are known once they are stored.
	Jobs []any `json:"jobs"`
}

// workDirOf returns the job's working directory in its pods.
func workDirOf(job scheduler.Job) string {
	if given := job.Config.Text("workspace_path"); given != "" {
		return path.Join("/", given)
	}
	if job.Config.Text("volume") != "" {
		return path.Join(volumePath, job.Handle.ID)
	}
	return path.Join(scratchPath, "work")
}

// isFleeting reports whether the job's working directory ends with its pods.
func isFleeting(job scheduler.Job) bool { return strings.HasPrefix(workDirOf(job), scratchPath+"/") }

// logDirOf returns where a job that has a volume keeps its logs.
func logDirOf(job scheduler.Job) string { return path.Join(volumePath, job.Handle.ID+".logs") }

func (k *kubernetes) Plan(ctx context.Context, job scheduler.Job) (*scheduler.Plan, error) {
	r := request{Request: jobdir.Request{Tasks: keeper.AllTasks(job.App)}}
	plan := &scheduler.Plan{Queued: true}
	for _, role := range job.App.Roles {
		if preflight.Image(job.Config, role) == "" {
			return nil, preflight.NoImage(role)
		}
	}
	job.Config = maps.Clone(job.Config)
	var nodes []core.Node
	a, unreachable := k.apiOf(job.Config)
	if unreachable == nil {
		// The job stays where it is when the user's current context changes.
		job.Config["context"], job.Config["namespace"] = a.context, a.namespace
		nodes = candidates(ctx, a, job.Config)
	}
	if job.Config.Text("agent_image")+job.Config.Text("agent_path") == "" {
		r.Arch = archOf(job.Config, nodes)
		selector := map[string]string{core.LabelArchStable: r.Arch}
		maps.Copy(selector, selectorOf(job.Config))
		job.Config["node_selector"] = selector
	}
	for i, role := range job.App.Roles {
		role.Image = preflight.Image(job.Config, role)
		manifest, err := jobManifest(job, i, nil, nil)
		if err != nil {
			return nil, err
		}
		r.Jobs = append(r.Jobs, manifest)
		asked := resourcesOf(role).Requests
		plan.Notes = append(plan.Notes, fmt.Sprintf("asking Kubernetes for %s of %s, each with %s, %s and %s of memory", units.Count(role.NumReplicas, "pod"),
			role.Image, units.Count(int(asked.Cpu().Value()), "CPU"), units.Count(max(role.Resource.GPU, 0), "GPU"), asked.Memory()))
	}
	var err error
	switch {
	case job.Config.Text("workspace_path") != "":
		plan.Notes = append(plan.Notes, "no code is sent: the job runs, and its files will land, in "+workDirOf(job))
	case !workload.Of(job.App).DriversSendCode:
		if r.Workspace, err = k.planCode(ctx, job, plan); err != nil {
			return nil, err
		}
	}
	if r.Arch != "" {
		plan.Obstacle = cmp.Or(plan.Obstacle, reexec.CheckAgent(r.Arch))
	}
	plan.Obstacle = cmp.Or(plan.Obstacle, unreachable)
	if !preflight.StatesGPUs(job.App) && slices.ContainsFunc(nodes, hasGPUs) {
		plan.Warnings = append(plan.Warnings, preflight.IdleGPUs("this cluster"))
	}
	plan.Job, plan.Request = job, r
	return plan, nil
}

// planCode lists the workspace, and adds to plan what follows from shipping it.
func (k *kubernetes) planCode(ctx context.Context, job scheduler.Job, plan *scheduler.Plan) (*workspace.Listing, error) {
	limit, err := units.ParseMB(job.Config.Text("max_workspace"))
	if err != nil {
		return nil, &spec.OptionError{Name: "max_workspace", Problem: err.Error()}
	}
	code, err := workspace.List(ctx, job.Dir, k.Home)
	if err != nil {
		return nil, err
	}
	plan.Notes = append(plan.Notes, "code: a snapshot of "+code.Summary())
	if claim := job.Config.Text("volume"); claim != "" {
		plan.Notes = append(plan.Notes, fmt.Sprintf("files that the job writes will land in %s on the volume %s", job.Handle.ID, claim))
	} else {
		plan.Warnings = append(plan.Warnings, "files that the job writes end with their pod; add -cfg volume=CLAIM to keep them")
	}
	for _, role := range job.App.Roles {
		role.Image = preflight.Image(job.Config, role)
		plan.Obstacle = cmp.Or(plan.Obstacle, preflight.Script(job.Dir, agent.Macros(job.Handle.ID, job.Dir, 0).Apply(role)))
	}
	plan.Obstacle = cmp.Or(plan.Obstacle, code.Check(limit))
	if input, err := os.Stat(job.Input); err == nil && input.Size() > int64(limit)*units.MB && plan.Obstacle == nil {
		plan.Obstacle = fmt.Errorf("the job's input, such as a function and its config, is %s and max_workspace is %s; raise that, or put the data on the volume",
			units.FormatBytes(input.Size()), units.FormatMB(limit))
	}
	return code, nil
}
