package trial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/corral-ml/corral/actor"
	"github.com/corral-ml/corral/spec"
)

// A worker, in either language, has the one method step. It takes a request and returns a reply, both in JSON.
const workerType = "corral.Trial"

// replyWithin is how long a Go worker waits before it sends an empty reply, so that the next request can stop its
// trial.
const replyWithin = 200 * time.Millisecond

// A request begins a trial, or else answers the last reply. A worker's first request has it load its function, under
// the search's Seed.
type request struct {
	Seed int64 `json:"seed,omitempty"`
	// Sources are the function's modules as they were when the search began, by their paths.
	Sources map[string][]byte `json:"sources,omitempty"`
	Task    *Task             `json:"task,omitempty"`
	Heading string            `json:"heading,omitempty"`
	Stop    bool              `json:"stop,omitempty"`
	// Fetch asks for the next Chunk of the archive of that folder, whose trial has ended.
	Fetch string `json:"fetch,omitempty"`
}

// A reply comes when the trial has ended, or is waiting to be told whether to go on.
type reply struct {
	Reports []Report `json:"reports"`
	Ended   bool     `json:"ended"`
	Failure *Failure `json:"failure"`
	// Tainted means that the process cannot run another trial.
	Tainted bool `json:"spoiled"`
	// Note is for the user, on how the function has been loaded.
	Note  string `json:"note,omitempty"`
	Chunk []byte `json:"chunk,omitempty"`
}

// A workerConfig is what a Go worker is constructed from.
type workerConfig struct {
	Work    Work
	Threads int
	MaxLog  int64
}

// A Function is a trial in Go. report is as in Listener.
type Function func(ctx context.Context, task Task, report func(Report) bool) error

// Call calls f, and turns a panic or any error that is not Fatal into a Failure.
func (f Function) Call(ctx context.Context, task Task, report func(Report) bool) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = &Failure{
				Reason: spec.ReasonError, Message: fmt.Sprint("panicked: ", panicked), Output: string(debug.Stack()),
			}
		}
	}()
	if err = f(ctx, task, report); err == nil || errors.As(err, new(Fatal)) {
		return err
	}
	return AsFailure(err)
}

// Functions holds the registered functions, by name.
var Functions = map[string]Function{}

func init() { actor.Register(workerType, newWorker) }

type worker struct {
	function Function
	replies  chan reply
	stops    chan bool
	// stop cancels the trial's context. asking means that the trial is waiting on stops.
	stop   func()
	asking bool
	// archive reads the folder that is being fetched.
	archive io.Reader
}

func newWorker(data []byte) (*worker, error) {
	var c workerConfig
	if err := json.Unmarshal(data, &c); err != nil {
		return nil, err
	}
	w := &worker{function: c.runCommand, replies: make(chan reply), stops: make(chan bool)}
	if name := c.Work.Function; name != "" {
		if Functions[name] == nil {
			return nil, fmt.Errorf("no trial function is called %q; call search.Register before corral.Init", name)
		}
		w.function = func(ctx context.Context, task Task, report func(Report) bool) error {
			fmt.Fprint(os.Stdout, task.heading())
			fmt.Fprint(os.Stderr, task.heading())
			return Functions[name](ctx, task, report)
		}
	}
	return w, nil
}

func (w *worker) Step(ctx context.Context, encoded string) (string, error) {
	var req request
	switch err := json.Unmarshal([]byte(encoded), &req); {
	case err != nil:
		return "", err
	case req.Fetch != "":
		answer, err := json.Marshal(w.nextChunk(req.Fetch))
		return string(answer), err
	case req.Task != nil:
		var own context.Context
		own, w.stop = context.WithCancel(ctx)
		go w.run(own, *req.Task)
	case w.stop == nil:
		return "{}", nil
	case w.asking:
		w.stops <- req.Stop
	}
	var r reply
	if req.Stop {
		w.stop()
	}
	select {
	case r = <-w.replies:
	case <-time.After(replyWithin):
	}
	w.asking = r.Reports != nil
	if r.Ended {
		w.stop()
	}
	if ctx.Err() != nil && r.Ended { // what the trial returns after that is not a result
		r.Failure = &Failure{
			Reason: spec.ReasonPreempted, Message: "was stopped, since its node or the whole pool was told to end",
		}
	}
	answer, err := json.Marshal(r)
	return string(answer), err
}

func (w *worker) run(ctx context.Context, task Task) {
	task.Output, _ = filepath.Abs(task.Output) // a missing working directory is reported later
	_ = os.MkdirAll(task.Output, 0o777)        // and so is this, by a trial that needs the folder
	err := w.function.Call(ctx, task, func(r Report) bool {
		w.replies <- reply{Reports: []Report{r}}
		return !<-w.stops
	})
	_ = os.Remove(task.Output) // only if it is empty
	w.replies <- reply{Ended: true, Failure: AsFailure(err)}
}
