package search

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/search/pareto"
	"github.com/corral-ml/corral/internal/units"
)

// An ExperimentState is a whole search's. One in any state but the first can be resumed.
type ExperimentState string

// The states.
const (
	ExperimentRunning     ExperimentState = "running"
	ExperimentDone        ExperimentState = "done"
	ExperimentInterrupted ExperimentState = "interrupted"
	ExperimentFailed      ExperimentState = "failed"
)

// An Experiment is a search, as it was when it was asked for.
type Experiment struct {
	State ExperimentState
	// Message says why it has ended.
	Message string
	Created time.Time
	// Elapsed is the time on its clock.
	Elapsed time.Duration
	// Options are those that it last ran under, with their defaults spelt out.
	Options
	Trials []Model

	goal goal
	past *past
	// reader has read past from the journal. It is nil for what Run returns.
	reader *journal.Reader
}

func newExperiment(r record, p *past) *Experiment {
	e := &Experiment{Trials: p.snapshot(), past: p}
	e.settle(r)
	return e
}

// settle fills in all but the trials, and requeues those that no driver is running.
func (e *Experiment) settle(r record) {
	e.State, e.Message, e.Created, e.Elapsed, e.Options = e.past.state, e.past.message, r.Created, e.past.clock, r.Options
	if e.Space = nil; r.Space != nil {
		e.Space = r.Space
	}
	for i := range e.Trials {
		if e.Trials[i].State == Running && e.State != ExperimentRunning {
			e.Trials[i].State, e.Trials[i].Curve = Queued, nil
		}
	}
	e.goal, _ = newGoal(r.Mode, r.Metrics) // it was checked when it was stored
}

// Used returns how many ended trials count against MaxTrials.
func (e *Experiment) Used() int { return e.past.used() }

func (p *past) used() int { return p.spent - p.counts[Queued] - p.counts[Running] }

// Ranked returns the trained trials, from the best in the first metric. Of equals, the earlier comes first.
func (e *Experiment) Ranked() []Model {
	ranked := slices.DeleteFunc(slices.Clone(e.Trials), func(m Model) bool { return m.State != Trained })
	slices.SortStableFunc(ranked, func(a, b Model) int { return cmp.Compare(e.goal.signs[0]*a.Scores[0], e.goal.signs[0]*b.Scores[0]) })
	return ranked
}

// Front returns the trained trials that no other beats in every metric, from the best in the first.
func (e *Experiment) Front() (front []Model) {
	for _, id := range e.goal.front(len(e.Trials), func(id int) []float64 { return e.Trials[id].Scores }) {
		front = append(front, e.Trials[id])
	}
	return front
}

func (g goal) front(count int, scores func(id int) []float64) []int {
	losses := make([][]float64, count)
	for id := range losses {
		losses[id] = g.losses(scores(id))
	}
	return pareto.Front(count, func(id int) []float64 { return losses[id] })
}

// Best returns the best trial. It is nil if none has been trained, and for several metrics, which have a Front.
func (e *Experiment) Best() (best *Model) {
	for i := range e.Trials {
		if m := &e.Trials[i]; len(m.Scores) == 1 && (best == nil || e.goal.signs[0]*m.Scores[0] < e.goal.signs[0]*best.Scores[0]) {
			best = m
		}
	}
	return best
}

// Folder returns the one for a trial's files, if it is on this machine and holds any.
func (e *Experiment) Folder(trial int) string {
	folder := filepath.Join(e.here(e.outputs(runName(e.Name, e.Created))), strconv.Itoa(trial))
	if _, absent := os.Stat(folder); absent != nil {
		return ""
	}
	return folder
}

// String says in a sentence how far the search has got.
func (e *Experiment) String() string { return e.past.summary(e.Options, e.goal) }

func (p *past) summary(o Options, g goal) string {
	text := fmt.Sprintf("the search %s %s", o.Name, map[ExperimentState]string{
		ExperimentRunning: "is running", ExperimentDone: "is done", ExperimentInterrupted: "was interrupted", ExperimentFailed: "failed",
	}[p.state])
	var counts []string
	for _, state := range []State{Trained, Stopped, Failed, Invalid} {
		if count := p.counts[state]; count > 0 || state == Trained {
			counts = append(counts, fmt.Sprintf("%d %s", count, state))
		}
	}
	if text += " after " + units.FormatDuration(p.clock); o.Engine == "benchmark" {
		text += " of simulated time"
	}
	text += ", with " + strings.Join(counts, ", ")
	if front := g.front(len(p.models), func(id int) []float64 { return p.models[id].Scores }); len(g.signs) > 1 {
		text += fmt.Sprintf("; its Pareto front has %s", units.Count(len(front), "trial"))
	} else if len(front) > 0 {
		best := p.models[front[0]]
		text += fmt.Sprintf("; the best is trial %d, with %.6g at %s", best.ID, best.Scores[0], best.Params)
	}
	return text
}
