// Package scheduler defines what a back end must do: find machines for a job's
// agents, and answer for the job afterwards. Most programs want package runner,
// which adds the defaults, checks and waiting that all back ends share.
package scheduler

import (
	"context"
	"net"
	"os"
	"time"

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
	Plan(ctx context.Context, job Job) (*Plan, error)
	// Submit starts a job that it planned. With no attachment, the job outlives the caller.
	Submit(ctx context.Context, plan *Plan, attach *Attachment) error

	// List returns when each of its jobs was submitted, by id.
	List(ctx context.Context) (map[string]time.Time, error)
	// Describe returns a job as it was submitted.
	Describe(ctx context.Context, id string) (Job, error)
	// Status reports a terminal state only once none of the job's processes is left,
	// and spec.Unknown while the back end cannot be reached.
	Status(ctx context.Context, id string) (spec.AppStatus, error)
	// Logs passes the job's output to emit, in order, until emit fails.
	Logs(ctx context.Context, id string, query LogQuery, emit func(Output) error) error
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

// A Job is an app, and how it is to be run.
type Job struct {
	Handle spec.Handle    `json:"handle"`
	App    spec.App       `json:"app"`
	Config spec.RunConfig `json:"cfg"`
	// Dir and Path are the submitter's working directory and PATH.
	Dir       string    `json:"dir"`
	Path      string    `json:"path"`
	Submitted time.Time `json:"submitted,omitzero"`
	// Input, if set, is a file that travels with the job. Its processes find it at $CORRAL_INPUT.
	Input string `json:"input,omitempty"`
}

// A Plan is a job that is ready to submit.
type Plan struct {
	Job Job
	// Request is what the back end would be given. It has a JSON form.
	Request any
	// Notes tell the user what is asked for, and where files will land.
	Notes []string
	// Queued says that the job joins a cluster's queue, and takes no Attachment.
	Queued bool
	// Warnings name what the job asks for and will not get.
	Warnings []string
	// Obstacle, if set, is why the job cannot run here, such as a missing script.
	// A dry run only mentions it.
	Obstacle error
}

// An Attachment ties a job to the submitting process, whose death cancels it.
type Attachment struct {
	// Stdin, if set, goes to a job of one process.
	Stdin *os.File
}

// A LogQuery selects output.
type LogQuery struct {
	// Wanted picks the sources.
	Wanted func(Source) bool
	// WholeLines holds each line back until it ends, unless it is a progress bar.
	WholeLines bool
	// Follow goes on until the job has ended.
	Follow bool
}

// A Source is one stream of one process. Rank is negative for a replica's set-up
// command and its template.
type Source struct {
	Role    string      `json:"role"`
	Replica int         `json:"replica"`
	Rank    int         `json:"rank"`
	Attempt int         `json:"attempt"`
	Stream  spec.Stream `json:"stream"`
}

// An Output is bytes from a Source, or else a Notice from Corral. Data is valid
// only during the call that gets it.
type Output struct {
	Source Source
	Data   []byte
	Notice string
	// Failure is what a Notice of a restart is about.
	Failure *spec.Failure
}
