package trainjob

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// A Result is all that a training has left, however it ended.
type Result struct {
	Status spec.AppStatus `json:"status"`
	// Cause says why it did not succeed.
	Cause string        `json:"cause"`
	Rows  []reports.Row `json:"rows"`
	// Metrics is the last row of the lowest rank that has any, or else the latest checkpoint's.
	Metrics json.RawMessage `json:"metrics"`
	// Checkpoints are those that are kept in Run, oldest first. Best is an index, or -1.
	Run         string               `json:"run"`
	Checkpoints []reports.Checkpoint `json:"checkpoints"`
	Best        int                  `json:"best"`
	// Visible says that this machine sees Run, so that no checkpoint has to be fetched.
	Visible bool `json:"visible"`
	// Returns has each rank's value, or nil for one that left none. Raised is the exception of the rank that failed.
	Returns [][]byte         `json:"returns"`
	Raised  *reports.Outcome `json:"raised"`
}

func collect(ctx context.Context, r *runner.Runner, handle spec.Handle, warn func(string)) (*Result, error) {
	status, err := r.Wait(ctx, handle)
	if err != nil {
		return nil, err
	}
	job, err := r.Describe(ctx, handle)
	if err != nil {
		return nil, err
	}
	// A second reading, since a cluster may have dropped from the first what it has kept on a volume.
	var history reports.History
	err = r.Logs(ctx, handle, runner.LogOptions{Reports: history.Add, Gap: warn})
	rows := slices.AppendSeq([]reports.Row{}, history.Effective(job.App).Each())
	if err = errors.Join(err, history.Close()); err != nil {
		return nil, err
	}
	role := job.App.Roles[0]
	result := &Result{
		Status: status, Rows: rows, Run: history.Run, Checkpoints: history.Checkpoints,
		Best: checkpoint.Best(role.Checkpoints, history.Checkpoints, func(c reports.Checkpoint) []byte { return c.Metrics }),
	}
	result.Metrics, result.Visible = result.last(), isVisible(handle, history.Run)
	if err := status.Err(); err != nil {
		result.Cause = err.Error()
	}
	if f := status.Failure; f != nil && f.Rank != nil {
		if outcome := history.Outcomes[reports.Process{Role: role.Name, Attempt: f.Attempt, Rank: *f.Rank}]; outcome.Traceback != "" {
			result.Raised = &outcome
		}
	}
	if status.State == spec.Succeeded {
		result.Returns = returns(job.App, status, history.Outcomes)
	}
	return result, nil
}

func returns(app spec.App, status spec.AppStatus, outcomes map[reports.Process]reports.Outcome) [][]byte {
	role, replicas := app.Roles[0], status.Roles[0].Replicas
	attempt, members := replicas[0].Attempt, 0
	for _, replica := range replicas {
		if replica.State == spec.Succeeded && replica.Attempt == attempt {
			members++
		}
	}
	for p := range outcomes { // a member may have been replaced since it finished
		if p.Attempt == attempt {
			members = max(members, p.Rank/role.Procs+1)
		}
	}
	values := make([][]byte, members*role.Procs)
	for rank := range values {
		values[rank] = outcomes[reports.Process{Role: role.Name, Attempt: attempt, Rank: rank}].Value
	}
	return values
}

func (r *Result) last() json.RawMessage {
	var last *reports.Row
	for i, row := range slices.Backward(r.Rows) {
		if last == nil || row.Rank < last.Rank {
			last = &r.Rows[i]
		}
	}
	if last != nil {
		return last.Metrics
	} else if len(r.Checkpoints) > 0 {
		return r.Checkpoints[len(r.Checkpoints)-1].Metrics
	}
	return nil
}

// isVisible reports whether a job's run is a folder that this machine sees.
func isVisible(handle spec.Handle, run string) bool {
	return !storage.IsRemote(run) && registry.Capabilities(handle.Scheduler).SharedFolder
}

// submittedEnv holds the variables of this process's trainings, by handle, since no job stores its keys to S3.
var submittedEnv sync.Map

// RememberEnv gives Fetch the variables that a training was submitted with.
func RememberEnv(handle spec.Handle, env map[string]string) { submittedEnv.Store(handle, env) }

// Fetch returns a folder on this machine that holds one of a job's checkpoints. One that
// is in S3 or on Kubernetes is downloaded into Corral's cache, once.
func Fetch(ctx context.Context, r *runner.Runner, handle spec.Handle, run, name string) (string, error) {
	if isVisible(handle, run) {
		return filepath.Join(run, name), nil
	}
	state, err := home.Dir()
	if err != nil {
		return "", err
	}
	cache := filepath.Join(state, "cache", "checkpoints", handle.ID)
	if !filepath.IsLocal(name) || strings.Contains(name, "/") {
		return "", fmt.Errorf("%q is not a checkpoint's name", name)
	}
	if storage.IsRemote(run) {
		return download(ctx, r, handle, run, name, cache)
	}
	folder := filepath.Join(cache, name)
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	landing := folder + ".partial"
	if err := errors.Join(os.MkdirAll(cache, 0o700), os.RemoveAll(landing)); err != nil {
		return "", err
	}
	if err := r.Copy(ctx, handle, run+"/"+name, landing); err != nil {
		return "", err
	}
	return folder, atomicfile.RenameTree(landing, folder)
}

func download(ctx context.Context, r *runner.Runner, handle spec.Handle, run, name, cache string) (string, error) {
	job, err := r.Describe(ctx, handle)
	if err != nil {
		return "", err
	}
	remembered, _ := submittedEnv.Load(handle)
	given, _ := remembered.(map[string]string)
	store, err := storage.New(run, process.Env(job.App.Roles[0].Env).With(process.ParseEnv(os.Environ())).With(given))
	if err != nil {
		return "", err
	}
	manifest, err := checkpoint.ReadManifest(ctx, store, name)
	if err != nil {
		return "", fmt.Errorf("download %s: %w", store.Locate(name), err)
	}
	return checkpoint.Fetch(ctx, store, manifest, cache)
}
