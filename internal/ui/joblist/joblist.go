// Package joblist lists all jobs with their statuses, quickly: one that has ended is read only once.
package joblist

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/corral-ml/corral/internal/job/settings"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// askers is how many jobs are asked about at once.
const askers = 8

// A Job is never changed once it has been returned.
type Job struct {
	spec.AppStatus
	Pool bool `json:"pool,omitempty"`
	// Unreadable says that the Message is an error, and Unread that there has been no answer yet.
	Unreadable, Unread bool `json:"-"`
}

// A Roster is safe for concurrent use.
type Roster struct {
	runner    *runner.Runner
	recalling sync.Once
	// refreshes lets concurrent callers share one refresh.
	refreshes singleflight.Group

	mu    sync.Mutex
	known map[spec.Handle]*Job
}

// New returns the roster of a runner's jobs.
func New(r *runner.Runner) *Roster { return &Roster{runner: r} }

// Jobs returns one scheduler's, or with "" all, oldest first. If ctx ends first, they are as
// last known, or UNKNOWN, and the asking goes on for the next call.
func (r *Roster) Jobs(ctx context.Context, scheduler string) ([]*Job, error) {
	recalled := make(chan struct{})
	go func() {
		defer close(recalled)
		r.recalling.Do(func() { r.known = recall() })
	}()
	handles, err := r.runner.List(ctx, scheduler)
	if <-recalled; err != nil {
		return nil, err
	}
	refresh := func() (any, error) { return nil, r.refresh(context.WithoutCancel(ctx), handles, scheduler == "") }
	select {
	case <-r.refreshes.DoChan("", refresh):
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := make([]*Job, 0, len(handles))
	for _, handle := range handles {
		if job, asked := r.known[handle]; !asked {
			job = unknown(handle, "it is still being read")
			job.Unread, jobs = true, append(jobs, job)
		} else if job != nil {
			jobs = append(jobs, job)
		}
	}
	return jobs, nil
}

func unknown(handle spec.Handle, why string) *Job {
	return &Job{AppStatus: spec.AppStatus{Handle: handle, State: spec.Unknown, Message: why, Roles: []spec.RoleStatus{}}}
}

// refresh reads the jobs that are not known to have ended, newest first. If handles is complete, it forgets the others.
func (r *Roster) refresh(ctx context.Context, handles []spec.Handle, complete bool) error {
	r.mu.Lock()
	open := slices.DeleteFunc(slices.Clone(handles), func(handle spec.Handle) bool { return r.known[handle].ended() })
	stale := complete && r.forgetAllBut(handles)
	r.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(askers)
	for _, handle := range slices.Backward(open) {
		group.Go(func() error {
			job := r.read(ctx, handle)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.known[handle], stale = job, stale || job.ended()
			return nil
		})
	}
	err := group.Wait()
	if stale {
		remember(r.known) // only a refresh changes the map, so this needs no lock
	}
	return err
}

func (j *Job) ended() bool { return j != nil && j.State.Terminal() }

// forgetAllBut reports whether it forgot any.
func (r *Roster) forgetAllBut(handles []spec.Handle) bool {
	before := r.known
	r.known = make(map[spec.Handle]*Job, len(handles))
	for _, handle := range handles {
		if job, asked := before[handle]; asked {
			r.known[handle] = job
		}
	}
	return len(r.known) < len(before)
}

// read returns nil for a job that has been deleted meanwhile.
func (r *Roster) read(ctx context.Context, handle spec.Handle) *Job {
	status, err := r.runner.Status(ctx, handle)
	if errors.As(err, new(*spec.UnknownJobError)) {
		return nil
	} else if err != nil {
		job := unknown(handle, err.Error())
		job.Unreadable = true
		return job
	}
	job := &Job{AppStatus: status}
	if len(status.Roles) == 1 && status.Roles[0].Role == protocol.RoleName {
		described, _ := r.runner.Describe(ctx, handle) // what cannot be read is no pool
		job.Pool = workload.Of(described.App).OnDemand
	}
	return job
}

// mostCompared bounds the jobs that Differences reads, since it keeps nothing.
const mostCompared = 50

// Differences returns what sets each of the first mostCompared jobs apart from the others that run its program.
func (r *Roster) Differences(ctx context.Context, jobs []*Job) map[spec.Handle][]settings.Setting {
	jobs = jobs[:min(len(jobs), mostCompared)]
	runs := make([]settings.Run, len(jobs))
	for i, job := range jobs {
		if described, err := r.runner.Describe(ctx, job.Handle); err == nil && !job.Pool { // its status tells of any error
			runs[i] = settings.Of(described.App)
		}
	}
	found := map[spec.Handle][]settings.Setting{}
	for i, own := range settings.Differences(runs) {
		if own != nil {
			found[jobs[i].Handle] = own
		}
	}
	return found
}
