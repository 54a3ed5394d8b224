package train

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/driver/trainjob"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// A Result is what a training has produced.
type Result[Return any] struct {
	Status spec.AppStatus
	// Metrics is the last row of the lowest rank that reported. Its numbers are float64.
	Metrics Metrics
	// History holds every rank's rows, without those that were redone after a restart.
	History []Row
	// Checkpoints are those that are kept, oldest first. Latest and Best may be nil.
	Checkpoints  []Checkpoint
	Latest, Best *Checkpoint
	// Returns has each rank's value, if the training succeeded.
	Returns []Return
}

// A Row is one report.
type Row struct {
	Rank, Attempt int
	Time          time.Time
	Metrics       Metrics
}

// A Checkpoint is a checkpoint that the run has kept.
type Checkpoint struct {
	Name    string
	Metrics Metrics
	// Location is its path as the workers saw it, or its URL.
	Location string

	fetch func(context.Context) (string, error)
}

// Path returns the checkpoint's folder on this machine. One in S3 or on Kubernetes is downloaded first.
func (c Checkpoint) Path(ctx context.Context) (string, error) { return c.fetch(ctx) }

func rowOf(row reports.Row) Row {
	return Row{Rank: row.Rank, Attempt: row.Attempt, Time: row.Time, Metrics: reports.Decode(row.Metrics)}
}

func resultOf[Return any](r *runner.Runner, outcome *trainjob.Result) (*Result[Return], error) {
	result := &Result[Return]{
		Status: outcome.Status, Metrics: reports.Decode(outcome.Metrics), Returns: make([]Return, len(outcome.Returns)),
	}
	for _, row := range outcome.Rows {
		result.History = append(result.History, rowOf(row))
	}
	for i, c := range outcome.Checkpoints {
		kept := Checkpoint{Name: c.Name, Metrics: reports.Decode(c.Metrics), Location: outcome.Run + "/" + c.Name}
		kept.fetch = func(ctx context.Context) (string, error) {
			return trainjob.Fetch(ctx, r, outcome.Status.Handle, outcome.Run, c.Name)
		}
		result.Checkpoints, result.Latest = append(result.Checkpoints, kept), &kept
		if i == outcome.Best {
			result.Best = &kept
		}
	}
	for rank, value := range outcome.Returns {
		if err := json.Unmarshal(value, &result.Returns[rank]); err != nil {
			return result, fmt.Errorf("read what rank %d returned: %w", rank, err)
		}
	}
	if outcome.Raised != nil {
		return result, fmt.Errorf("%w\n%s", outcome.Status.Err(), outcome.Raised.Traceback)
	}
	return result, outcome.Status.Err()
}
