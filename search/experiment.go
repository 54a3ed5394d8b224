package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/claim"
	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/poll"
	"github.com/corral-ml/corral/internal/search/pareto"
	"github.com/corral-ml/corral/internal/search/space"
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

// Open reads a stored search, which may be running. The name may be the start of one, or "last".
func Open(name string) (*Experiment, error) {
	f, err := find(name)
	if err != nil {
		return nil, err
	}
	return f.open()
}

func (f folder) open() (*Experiment, error) {
	e := new(Experiment)
	if err := f.refresh(e); err != nil {
		return nil, err
	}
	return e, nil
}

// Refresh brings e up to date, in place. It reads only what is new.
func (e *Experiment) Refresh() error {
	f, err := folderOf(e.Name)
	if err != nil {
		return err
	}
	return f.refresh(e)
}

func (f folder) refresh(e *Experiment) error {
	running := f.running() // first, so that one that ends meanwhile is not taken for killed
	r, err := f.record()
	if err != nil {
		return err
	} else if _, err := newGoal(r.Mode, r.Metrics); err != nil {
		return fmt.Errorf("%s: %w", f.file("search.json"), err)
	}
	if e.reader == nil || !r.Created.Equal(e.Created) {
		e.past, e.reader, e.Trials = new(past), &journal.Reader{Path: f.file("journal.jsonl")}, nil
	}
	p := e.past
	if err := p.readOn(e.reader); err != nil {
		return err
	}
	if running {
		p.state, p.message = ExperimentRunning, ""
	} else if p.state == ExperimentRunning || p.state == "" {
		p.state, p.message = ExperimentInterrupted, "its driver was killed"
	}
	e.Trials = slices.Grow(e.Trials[:0], len(p.models))
	for _, m := range p.models {
		e.Trials = append(e.Trials, *m)
		e.Trials[m.ID].ending = 0
	}
	e.settle(r)
	return nil
}

// Modified returns when a stored search last changed, which is far quicker than opening it. The name must be whole.
func Modified(name string) (time.Time, error) {
	f, err := folderOf(name)
	if err != nil {
		return time.Time{}, err
	}
	info, err := os.Stat(f.file("journal.jsonl"))
	if err != nil {
		if info, err = os.Stat(f.file("search.json")); err != nil {
			return time.Time{}, err
		}
	}
	return info.ModTime(), nil
}

// Used returns how many ended trials count against MaxTrials.
func (e *Experiment) Used() int { return e.past.used() }

func (p *past) used() int { return p.spent - p.counts[Queued] - p.counts[Running] }

// normalise is the driver's, for a search that has none here.
func (f folder) normalise(values []any) ([]Params, error) {
	r, err := f.record()
	d := new(driver)
	if err == nil && r.Space != nil && len(values) > 0 {
		d.space, err = space.Parse(r.Space)
	}
	if err != nil {
		return nil, err
	}
	return d.normalise(values)
}

// List returns the stored searches' names, the oldest first.
func List() (names []string, err error) {
	all, err := folders()
	for _, f := range all {
		names = append(names, f.name())
	}
	return names, err
}

// Wait is Open, once the search is not running.
func Wait(ctx context.Context, name string) (*Experiment, error) {
	f, err := find(name)
	if err == nil {
		err = f.await(ctx)
	}
	if err != nil {
		return nil, err
	}
	return f.open()
}

// Stop interrupts a running search, and returns once it has been. Given trials, it cancels only those.
func Stop(ctx context.Context, name string, trials ...int) (*Experiment, error) {
	f, err := find(name)
	if err != nil {
		return nil, err
	}
	e, err := f.open()
	if err == nil {
		err = e.Stop(ctx, trials...)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

// Stop is the function of that name for a search that is open, which it refreshes.
func (e *Experiment) Stop(ctx context.Context, trials ...int) error {
	f, err := folderOf(e.Name)
	if err = cmp.Or(err, e.past.known(trials)); err != nil {
		return err
	}
	taken, err := f.send(ctx, request{Stop: len(trials) == 0, Cancel: trials})
	switch {
	case err != nil:
	case len(trials) == 0:
		err = f.await(ctx)
	case !taken:
		err = fmt.Errorf("the search %s is not running, and so neither are its trials", f.name())
	}
	return cmp.Or(err, f.refresh(e))
}

func (f folder) await(ctx context.Context) (err error) {
	for pacer := new(poll.Pacer); err == nil && f.running(); {
		err = pacer.Wait(ctx, false)
	}
	return err
}

// Delete removes a search that is not running. The name must be whole. What its trials wrote stays.
func Delete(ctx context.Context, name string) error {
	f, err := find(name)
	if err != nil {
		return err
	} else if f.name() != name && name != "last" {
		return refused(fmt.Errorf("give the whole name of a search to delete; did you mean %q?", f.name()))
	}
	lock, err := f.lock(ctx)
	if errors.Is(err, claim.ErrHeld) {
		return fmt.Errorf("the search %s is running; end it first with corral search stop %[1]s", f.name())
	} else if err != nil {
		return err
	}
	defer lock.Close()
	return os.RemoveAll(string(f))
}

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
