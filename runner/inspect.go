package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/backend"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

func (r *Runner) ask(ctx context.Context, handle spec.Handle, request coordinator.Report) (coordinator.Order, error) {
	conn, err := r.Dial(ctx, handle)
	if err != nil {
		return coordinator.Order{}, err
	}
	return coordinator.Ask(ctx, conn, request)
}

// Ping checks that a running job's coordinator can be reached from here, and answers.
func (r *Runner) Ping(ctx context.Context, handle spec.Handle) error {
	_, err := r.ask(ctx, handle, coordinator.Report{Ping: true})
	return err
}

// Signal sends SIGUSR1 or SIGUSR2, by name, to each rank of a running job that has a handler for it.
func (r *Runner) Signal(ctx context.Context, handle spec.Handle, name string) error {
	full := "SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if full != "SIGUSR1" && full != "SIGUSR2" {
		return fmt.Errorf("only USR1 and USR2 can be sent, not %q; cancel stops a job", name)
	}
	_, err := r.ask(ctx, handle, coordinator.Report{Signal: full})
	return err
}

// Stacks returns where a running job's ranks are in their Python code, with those that
// are alike joined and any odd ones first. Reading the threads beside the main one
// could, very rarely, crash a rank in which they are busy.
func (r *Runner) Stacks(ctx context.Context, handle spec.Handle, allThreads bool) ([]spec.Stack, error) {
	if job, err := r.Describe(ctx, handle); err != nil {
		return nil, err
	} else if workload.Of(job.App).OnDemand {
		return nil, errors.New("a pool has no ranks; corral pool status shows its actors")
	}
	answer, err := r.ask(ctx, handle, coordinator.Report{Dump: &coordinator.StackDump{AllThreads: allThreads}})
	if err != nil {
		return nil, err
	}
	return answer.Dump.Stacks, nil
}

// A Row is one report of one rank.
type Row struct {
	Role    string    `json:"role"`
	Rank    int       `json:"rank"`
	Attempt int       `json:"attempt"`
	Time    time.Time `json:"time"`
	// Metrics is a JSON object, in which "NaN", "Infinity" and "-Infinity" stand for those numbers.
	Metrics json.RawMessage `json:"metrics"`
	// Checkpoint names the one that it came with.
	Checkpoint string `json:"checkpoint,omitempty"`
}

// MetricsOptions select a job's rows.
type MetricsOptions struct {
	// Redone keeps the rows that a later attempt has done again.
	Redone bool
	// Ranks, if set, are the only ones wanted.
	Ranks []int
	// Warn, if set, hears of rows that a cluster has lost.
	Warn func(text string)
}

// Metrics returns what a job's ranks have reported so far, in order. ReadMetrics needs less memory for many rows.
func (r *Runner) Metrics(ctx context.Context, handle spec.Handle, options MetricsOptions) (rows []Row, err error) {
	err = r.ReadMetrics(ctx, handle, options, func(all iter.Seq[Row]) error {
		rows = slices.AppendSeq([]Row{}, all)
		return nil
	})
	return rows, err
}

// ReadMetrics calls use with the rows that Metrics would return, which wait in a temporary file.
// Until it returns, use may range over them any number of times, and gets the same ones.
func (r *Runner) ReadMetrics(ctx context.Context, handle spec.Handle, options MetricsOptions, use func(rows iter.Seq[Row]) error) (err error) {
	job, err := r.Describe(ctx, handle)
	if err != nil {
		return err
	}
	if _, err := (LogOptions{Ranks: options.Ranks}).count(job.App); err != nil {
		return &SelectionError{err.Error()}
	}
	var history reports.History
	defer func() { err = cmp.Or(history.Close(), err) }()
	if err := r.Logs(ctx, handle, LogOptions{Reports: history.Add, Gap: options.Warn}); err != nil {
		return err
	}
	rows := history.All()
	if !options.Redone {
		rows = history.Effective(job.App)
	}
	rows = rows.Of(func(rank int) bool { return selects(options.Ranks, rank) })
	err = use(func(yield func(Row) bool) {
		for row := range rows.Each() {
			if ctx.Err() != nil || !yield(Row(row)) {
				return
			}
		}
	})
	return cmp.Or(err, context.Cause(ctx))
}

// NodeSizes returns the most that one replica could ask of each kind of a cluster's nodes.
// It returns false for a scheduler that has one machine, and no sizes if it cannot tell.
func (r *Runner) NodeSizes(ctx context.Context, options Options) (sizes []spec.Resource, cluster bool) {
	b, err := r.backend(options.Scheduler)
	if err != nil {
		return nil, false // Plan reports what is wrong with the options
	}
	sizer, cluster := b.Scheduler.(backend.Sizer)
	config, err := runOptions(b).Resolve(options.Config)
	if !cluster || err != nil {
		return nil, cluster
	}
	return sizer.NodeSizes(ctx, config), true
}
