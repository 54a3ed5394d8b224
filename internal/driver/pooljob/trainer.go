package pooljob

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/corral-ml/corral/internal/driver/trainjob"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/text/terminal"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// trainerMode is the first argument of a Python Trainer's gateway. It reads a line of JSON, and
// answers with such lines. A second line cancels the job, and the end of its stdin is the driver's death.
const trainerMode = "_trainer"

type trainerRequest struct {
	SDK string
	// Op is "fit", "start", "wait", "cancel" or "fetch". The first two have a Training, and the rest a Handle.
	Op       string
	Training Training
	Handle   string
	Driver   Driver
	// Rows asks for each report as it comes.
	Rows bool
	// Run and Checkpoint say what to fetch, and Env is what the driver gave that training.
	Run, Checkpoint string
	Env             map[string]string
}

// A trainerEvent has one field set. One of the last three ends the answer.
type trainerEvent struct {
	Stdout  []byte        `json:"stdout,omitempty"`
	Stderr  []byte        `json:"stderr,omitempty"`
	Row     *reports.Row  `json:"row,omitempty"`
	Failure *spec.Failure `json:"failure,omitempty"`
	Refused string        `json:"refused,omitempty"`
	Error   string        `json:"error,omitempty"`
	Done    any           `json:"done,omitempty"`
}

type trainer struct {
	trainerRequest
	runner *runner.Runner
	events *wire.Sender[trainerEvent]
	// cancelled ends when the driver wants the job stopped.
	cancelled context.Context
}

// A refusal is a request that was wrong, so that nothing was submitted.
type refusal struct{ error }

func init() { reexec.Register(trainerMode, serveTrainer) }

func serveTrainer([]string) (err error) {
	in := bufio.NewReader(os.Stdin)
	line, err := in.ReadBytes('\n')
	if err != nil {
		return errors.New("only Corral's Python package starts this")
	}
	ctx, leave := context.WithCancel(context.Background())
	cancelled, cancel := context.WithCancel(context.Background())
	defer leave()
	defer cancel()
	go func() {
		if _, err := in.ReadByte(); err == nil {
			cancel()
			_, _ = io.Copy(io.Discard, in)
		}
		leave()
	}()
	t := &trainer{events: wire.NewSender[trainerEvent](os.Stdout), cancelled: cancelled}
	var last trainerEvent
	if last.Done, err = t.serve(ctx, line); errors.As(err, new(refusal)) {
		last = trainerEvent{Refused: err.Error()}
	} else if err != nil {
		last = trainerEvent{Error: err.Error()}
	}
	t.events.Send(last)
	return nil
}

func (t *trainer) serve(ctx context.Context, line []byte) (done any, err error) {
	err = json.Unmarshal(line, &t.trainerRequest)
	if t.SDK != pycmd.Version() {
		return nil, fmt.Errorf("the Python package is version %s and the corral command is %s; install Corral again", t.SDK, pycmd.Version())
	} else if err != nil {
		return nil, refusal{fmt.Errorf("an argument of Trainer is not valid: %w", err)}
	}
	if t.runner, err = runner.New(); err != nil {
		return nil, err
	}
	handle, err := t.job(ctx)
	switch {
	case err != nil || t.Op == "start":
		return handle, err
	case t.Op == "cancel":
		return t.runner.Cancel(ctx, handle)
	case t.Op == "fetch":
		trainjob.RememberEnv(handle, t.Env)
		return trainjob.Fetch(ctx, t.runner, handle, t.Run, t.Checkpoint)
	}
	defer context.AfterFunc(t.cancelled, func() { _, _ = t.runner.Cancel(ctx, handle) })() // the result tells how that went
	watcher := trainjob.Watcher{
		Say: t.say, Failure: func(failure *spec.Failure) { t.events.Send(trainerEvent{Failure: failure}) },
		Stdout: writerFunc(func(data []byte) { t.events.Send(trainerEvent{Stdout: data}) }),
		Stderr: writerFunc(func(data []byte) { t.events.Send(trainerEvent{Stderr: data}) }),
	}
	if t.Rows {
		watcher.Row = func(row reports.Row) { t.events.Send(trainerEvent{Row: &row}) }
	}
	return watcher.Follow(ctx, t.runner, handle)
}

func (t *trainer) say(text string) { t.events.Send(trainerEvent{Stderr: []byte(terminal.Line(text))}) }

// job returns the request's job, which it submits if that is new.
func (t *trainer) job(ctx context.Context) (spec.Handle, error) {
	if t.Op != "fit" && t.Op != "start" {
		return t.runner.Resolve(ctx, t.Handle)
	}
	trainjob.KeepFromChildren(t.Training.Input)
	plan, err := t.Training.Plan(ctx, t.runner, t.Driver)
	if err != nil {
		return spec.Handle{}, refusal{err}
	}
	return trainjob.Submit(ctx, t.runner, plan, t.Op == "start", t.say)
}

type writerFunc func([]byte)

func (w writerFunc) Write(data []byte) (int, error) {
	w(data)
	return len(data), nil
}
