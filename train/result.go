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

// A Result is what a training has left.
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

// A Checkpoint is one that is kept.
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

func resultOf[Return any](r *runner.Runner, left *trainjob.Result) (*Result[Return], error) {
	result := &Result[Return]{Status: left.Status, Metrics: reports.Decode(left.Metrics), Returns: make([]Return, len(left.Returns))}
	for _, row := range left.Rows {
		result.History = append(result.History, rowOf(row))
	}
	for i, c := range left.Checkpoints {
		kept := Checkpoint{Name: c.Name, Metrics: reports.Decode(c.Metrics), Location: left.Run + "/" + c.Name, fetch: func(ctx context.Context) (string, error) {
			return trainjob.Fetch(ctx, r, left.Status.Handle, left.Run, c.Name)
		}}
		if result.Checkpoints, result.Latest = append(result.Checkpoints, kept), &kept; i == left.Best {
			result.Best = &kept
		}
	}
	for rank, value := range left.Returns {
		if err := json.Unmarshal(value, &result.Returns[rank]); err != nil {
			return result, fmt.Errorf("read what rank %d returned: %w", rank, err)
		}
	}
	if left.Raised != nil {
		return result, fmt.Errorf("%w\n%s", left.Status.Err(), left.Raised.Traceback)
	}
	return result, left.Status.Err()
}
