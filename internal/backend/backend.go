// Package backend defines what a back end must do: find machines for a job's agents, and answer for
// the job afterwards. Package runner adds the defaults, checks and waiting that all of them share.
package backend

import (
	"context"
	"net"
	"time"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A Scheduler is a back end. Methods that take an id fail with a
// *spec.UnknownJobError if it names no job.
type Scheduler interface {
	// Options declares the run options that it takes.
	Options() spec.RunOptions
	// Check says in a few words what the back end offers here, or fails with what to do about it.
	Check(ctx context.Context) (string, error)
	// Plan works out what Submit would ask for. It changes nothing.
	Plan(ctx context.Context, job scheduler.Job) (*scheduler.Plan, error)
	// Submit starts a job that it planned. With no attachment, the job outlives the caller.
	Submit(ctx context.Context, plan *scheduler.Plan, attach *scheduler.Attachment) error

	// List returns when each of its jobs was submitted, by id.
	List(ctx context.Context) (map[string]time.Time, error)
	// Describe returns a job as it was submitted.
	Describe(ctx context.Context, id string) (scheduler.Job, error)
	// Status reports a terminal state only once none of the job's processes is left,
	// and spec.Unknown while the back end cannot be reached.
	Status(ctx context.Context, id string) (spec.AppStatus, error)
	// Logs passes the job's output to emit, in order, until emit fails.
	Logs(ctx context.Context, id string, query jobdir.LogQuery, emit func(scheduler.Output) error) error
	// Dial connects to a running job's coordinator, over mutual TLS with the job's
	// key. It only dials out, through the scheduler where the job cannot be reached.
	Dial(ctx context.Context, id string) (net.Conn, error)
	// Copy copies a file or folder from the job's working directory, overwriting nothing.
	Copy(ctx context.Context, id, path, destination string) error

	// Cancel asks a job to stop, and does not wait. With force there is no grace period.
	Cancel(ctx context.Context, id string, force bool) error
	// Delete removes the record and logs of a job that is not running. Without
	// force, it refuses if that would remove a file that the job wrote.
	Delete(ctx context.Context, id string, force bool) error
}

// A Sizer is a Scheduler whose machines may hold less than a whole job.
type Sizer interface {
	// NodeSizes returns the most that one replica could ask of each kind of node. It
	// returns none if it cannot tell.
	NodeSizes(ctx context.Context, config spec.RunConfig) []spec.Resource
}
