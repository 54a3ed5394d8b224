package search

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/spec"
)

// live is the py engine's back end: real processes, in real time.
type live struct {
	runner  trial.Runner
	work    trial.Work
	opened  time.Time
	running sync.WaitGroup
	// outputs is the trials' folder, if this machine has it.
	outputs string
}

func newLive(s *setup) (backEnd, error) {
	switch work := s.Objective.work; {
	case work.Table != nil:
		return nil, errors.New("a table is for the benchmark engine; name that one, or none")
	case s.Objective.function != nil && work.Function == "":
		return nil, errors.New("a function must be registered to run in a worker; use Register, or the benchmark engine")
	case s.Objective.isTraining() && (s.Scheduler+s.Image+s.Setup != "" || s.Nodes+len(s.Resources)+len(s.RunConfig) > 0):
		return nil, errors.New("a training says itself where it runs and on what; give the scheduler, resources, image and set-up to it, and not to the search")
	case s.ReuseWorkers && work.Function == "":
		return nil, errors.New("ReuseWorkers is for a registered Go function; leave it out")
	case work.Ranks != "" && s.Nodes > 0:
		return nil, errors.New("each trial is a job of its own, so there is no pool to have nodes; leave them out")
	case len(work.Command) > 0 && s.Image+s.Setup == "" && registry.Capabilities(s.Scheduler).Local:
		if _, err := process.Find(work.Command[0], s.Dir, s.path); err != nil && s.Env["PATH"] == "" {
			return nil, err
		}
	}
	return &live{work: s.Objective.work}, trial.CheckScheduler(s.Scheduler)
}

func (b *live) open(ctx context.Context, l *ledger) (err error) {
	if b.runner = l.Objective.runner; b.runner == nil {
		b.runner, err = trial.Open(ctx, l.Objective.work, trial.Site{
			Scheduler: l.Scheduler, Config: l.RunConfig, Nodes: l.Nodes, Slots: l.Concurrency, Timeout: time.Duration(l.TrialTimeout), Resources: l.Resources,
			Image: l.Image, Setup: l.Setup, Env: l.Env, Dir: l.Dir, Path: l.path, Seed: l.seed, Reuse: l.ReuseWorkers, Say: l.status.Say, Output: l.status, Log: l.log,
			Submitted: func(job spec.Handle) { l.update(func() { l.record(event{Job: job.String()}) }) },
			Pooled:    func(pool spec.Handle) { l.update(func() { l.record(event{Pool: pool.String()}) }) },
		})
	}
	if err != nil {
		return err
	}
	b.outputs = l.here(l.outputs(l.run))
	// Or the next snapshot of the project would take the trials' files along. A trial that cannot write there says so.
	_ = os.MkdirAll(b.outputs, 0o777)
	_ = os.WriteFile(filepath.Join(b.outputs, ".gitignore"), []byte("*\n"), 0o666)
	b.opened = time.Now()
	return nil
}

func (b *live) check(params Params) error {
	if b.work.Command == nil {
		return nil
	}
	var names []string
	for _, field := range params.fields() {
		names = append(names, field.Name)
	}
	return b.work.CheckMacros(names)
}

func (b *live) start(a *attempt) {
	b.launch(a, func(ctx context.Context) error { return b.runner.Run(ctx, a.task, a) })
}

// launch has run do an attempt's work.
func (b *live) launch(a *attempt, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	a.interrupt = cancel
	b.running.Add(1)
	go func() {
		err := run(ctx)
		cancel()
		b.running.Done() // first, since a listener may close the engine
		a.end(err)
	}()
}

func (b *live) now() time.Duration { return time.Since(b.opened) }

func (*live) after(wait time.Duration, ring func()) func() {
	timer := time.AfterFunc(wait, ring)
	return func() { timer.Stop() }
}

func (*live) advance() bool { return false }

func (b *live) close() {
	b.running.Wait()
	b.runner.Close()
	// A trial that was killed has not removed its empty folder, and a Python worker keeps a spare one.
	entries, _ := os.ReadDir(b.outputs)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() && os.Remove(filepath.Join(b.outputs, e.Name())) == nil })
	if len(entries) == 1 && os.Remove(filepath.Join(b.outputs, ".gitignore")) == nil {
		if _ = os.Remove(b.outputs); filepath.Base(filepath.Dir(b.outputs)) == "corral-runs" {
			_ = os.Remove(filepath.Dir(b.outputs)) // only if it is empty
		}
	}
}
