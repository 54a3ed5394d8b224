package monitor

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/job/keeper"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A mirror follows the output of a job that shares no folder with this machine, into files like a local job's.
type mirror struct {
	root string
	// Only output has a limit.
	output, reports logs.Copy
	stop            context.CancelFunc
	began           time.Time
	done            chan struct{}
	warning         atomic.Pointer[string]
	failed          atomic.Bool
}

// mirror returns the folder that a job's output is being copied to, and a warning if some output is missing.
func (w *Watcher) mirror(ctx context.Context, job scheduler.Job) (root, warning string, err error) {
	var m *mirror
	build := func() (*mirror, error) { return w.newMirror(job) }
	err = w.mirrors.use(job.Handle.String(), build, func(own *mirror) error {
		m = own
		return nil
	})
	if err != nil {
		return "", "", err
	}
	// Wait briefly, so that the first request for an ended job gets all its output.
	select {
	case <-m.done:
	case <-ctx.Done():
	case <-time.After(time.Until(m.began.Add(maxWait))):
	}
	if m.failed.Load() {
		w.mirrors.drop(job.Handle.String())
	}
	return m.root, *m.warning.Load(), nil
}

func (w *Watcher) newMirror(job scheduler.Job) (*mirror, error) {
	record := jobdir.Record{Job: job}
	limit := record.MaxLog() * int64(len(keeper.AllTasks(job.App)))
	parent := filepath.Join(w.home, "cache", "mirrors")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(parent, job.Handle.ID+".")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &mirror{
		root: root, output: logs.NewCopy(limit), reports: logs.NewCopy(math.MaxInt64),
		stop: stop, began: time.Now(), done: make(chan struct{}),
	}
	warn := func(text string) { m.warning.Store(&text) }
	warn("")
	go func() {
		defer close(m.done)
		options := runner.LogOptions{Raw: m.store, Reports: m.store, Gap: warn, Follow: true}
		if err := w.runner.Logs(ctx, job.Handle, options); err != nil {
			warn("its output could not be fetched: " + err.Error())
			m.failed.Store(true)
		}
	}()
	return m, nil
}

func (m *mirror) store(output scheduler.Output) error {
	source := logs.Source(output.Source)
	if source.Stream != spec.Stdout && source.Stream != spec.Stderr && source.Stream != logs.Reports {
		return nil // the stream's name comes from a pod, and must not become part of a path
	}
	if source.Stream != logs.Reports {
		return m.output.Append(logs.FileOf(m.root, source), output.Data)
	}
	if err := m.reports.Append(logs.FileOf(m.root, source), output.Data); err != nil || source.Rank != logs.UsageRank {
		return err
	}
	// Ranks are found by their log files, and a silent rank sends no output. So create a file for each rank that was
	// measured.
	for _, rank := range reports.Measured(output.Data) {
		source.Rank, source.Stream = rank, spec.Stdout
		if err := m.output.Append(logs.FileOf(m.root, source), nil); err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) close() {
	m.stop()
	<-m.done
	_ = os.RemoveAll(m.root) // it is in the cache
}
