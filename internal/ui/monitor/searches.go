package monitor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral-ml/corral/search"
)

// A SearchRow is a search in a list. Its State is empty if it has not been read, and its Message then says why.
type SearchRow struct {
	Name    string                 `json:"name"`
	State   search.ExperimentState `json:"state"`
	Message string                 `json:"message"`
	Created time.Time              `json:"created,omitzero"`
	// Used counts against MaxTrials, and Elapsed against MaxDuration, in seconds. A zero is no limit.
	Used        int                  `json:"used"`
	MaxTrials   int                  `json:"max_trials"`
	Elapsed     float64              `json:"elapsed"`
	MaxDuration float64              `json:"max_duration"`
	Counts      map[search.State]int `json:"counts"`
	// Outdated counts the trained trials that are not ranked, since an earlier version of the objective ran them.
	Outdated int `json:"outdated"`
	// Metrics and Modes have an entry for each objective. Best is the best trial in the first.
	Metrics []string `json:"metrics"`
	Modes   []string `json:"modes"`
	Best    *Trial   `json:"best"`
	// Pool is the handle of the pool that its trials last ran in.
	Pool string `json:"pool,omitempty"`

	modified time.Time
}

// Progress returns the share of the budget that is used, or -1 if there is none.
func (r SearchRow) Progress() float64 {
	share := -1.0
	if r.MaxTrials > 0 {
		share = float64(r.Used) / float64(r.MaxTrials)
	}
	if r.MaxDuration > 0 {
		share = max(share, r.Elapsed/r.MaxDuration)
	}
	return min(share, 1)
}

type experiment struct {
	*search.Experiment
	// ranked is nil until ranking is called, and again after each refresh.
	ranked *ranking
	// modified is the journal's modification time, taken before the last read.
	modified time.Time
}

func (*experiment) close() {}

// sign returns the factor that turns an objective's scores into losses.
func (e *experiment) sign(objective int) float64 {
	if strings.HasPrefix(strings.Split(e.Mode, ",")[objective], "max") {
		return -1
	}
	return 1
}

func (e *experiment) row() SearchRow {
	row := SearchRow{
		Name: e.Name, Pool: e.Pool, State: e.State, Message: e.Message, Created: e.Created, Used: e.Used(),
		MaxTrials: e.MaxTrials, Elapsed: e.Elapsed.Seconds(), MaxDuration: time.Duration(e.MaxDuration).Seconds(),
		Counts: map[search.State]int{}, Metrics: slices.Clone(e.Metrics),
	}
	for i, mode := range strings.Split(e.Mode, ",") {
		row.Modes = append(row.Modes, mode[:len("min")])
		if i >= len(e.Metrics) {
			row.Metrics = append(row.Metrics, fmt.Sprint("score", i+1))
		}
	}
	if len(e.Metrics) == 0 && len(row.Modes) == 1 {
		row.Metrics[0] = "score"
	}
	for i := range e.Trials {
		m := &e.Trials[i]
		row.Counts[m.State]++
		if m.Outdated && m.State == search.Trained {
			row.Outdated++
		}
	}
	if ids := e.ranking().ids; len(ids) > 0 {
		row.Best = new(e.trial(&e.Trials[ids[0]]))
	}
	return row
}

// snapshot returns a copy whose trials a later refresh does not change.
func (e *experiment) snapshot() *search.Experiment {
	own := *e.Experiment
	own.Trials = slices.Clone(own.Trials)
	return &own
}

// withSearch calls act with the current state of the search that has exactly that name. Act runs under the search's
// lock.
func (w *Watcher) withSearch(name string, act func(*experiment) error) error {
	modified, err := search.Modified(name)
	if errors.Is(err, fs.ErrNotExist) || errors.As(err, new(*search.InputError)) {
		return notFound(fmt.Errorf("there is no search called %q", name))
	}
	opened := false
	return w.experiments.use(name, func() (*experiment, error) {
		e, err := search.Open(name)
		opened = true
		return &experiment{Experiment: e}, err
	}, func(e *experiment) error {
		if !opened && (e.State == search.ExperimentRunning || !e.modified.Equal(modified)) {
			if err := e.Refresh(); err != nil {
				return err
			}
			e.ranked = nil
		}
		e.modified = modified
		return act(e)
	})
}

// summaries keeps the searches' rows, so that a listing opens only those that have changed.
type summaries struct {
	mu   sync.Mutex
	rows map[string]SearchRow
	// refreshes lets concurrent callers share one refresh.
	refreshes singleflight.Group
}

// A SearchList has the newest search first. Reading says that some have not been read yet.
type SearchList struct {
	Searches []SearchRow `json:"searches"`
	Reading  bool        `json:"reading"`
}

// Searches lists all searches.
func (w *Watcher) Searches(ctx context.Context) (SearchList, error) {
	names, err := search.List()
	slices.Reverse(names)
	s := &w.summaries
	select {
	case <-s.refreshes.DoChan("", func() (any, error) { w.refreshSummaries(names); return nil, nil }):
	case <-ctx.Done():
	case <-time.After(maxWait):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	list := SearchList{Searches: []SearchRow{}}
	for _, name := range names {
		row, read := s.rows[name]
		if !read {
			row, list.Reading = SearchRow{Name: name, Message: "it is still being read"}, true
		}
		list.Searches = append(list.Searches, row)
	}
	return list, err
}

func (w *Watcher) refreshSummaries(names []string) {
	s := &w.summaries
	s.mu.Lock()
	maps.DeleteFunc(s.rows, func(name string, _ SearchRow) bool { return !slices.Contains(names, name) })
	s.mu.Unlock()
	for _, name := range names {
		modified, _ := search.Modified(name) // opening the search reports any error
		row, read := s.rows[name]            // only a refresh changes the map, so this needs no lock
		if read && row.modified.Equal(modified) && row.State != search.ExperimentRunning && row.State != "" {
			continue
		}
		if err := w.withSearch(name, func(e *experiment) error { row = e.row(); return nil }); err != nil {
			row = SearchRow{Name: name, Message: err.Error()}
		}
		row.modified = modified
		s.mu.Lock()
		s.rows[name] = row
		s.mu.Unlock()
	}
}

// Stop cancels some trials of a running search. With no trials, it interrupts the search.
func (w *Watcher) Stop(ctx context.Context, name string, trials ...int) (row SearchRow, err error) {
	err = w.withSearch(name, func(e *experiment) error {
		if err := e.Stop(ctx, trials...); err != nil {
			return Refuse(err)
		}
		e.ranked = nil
		row = e.row()
		return nil
	})
	return row, err
}

// Export returns a snapshot of a search. It holds no lock, so a slow client blocks no other request.
func (w *Watcher) Export(name string) (own *search.Experiment, err error) {
	err = w.withSearch(name, func(e *experiment) error {
		own = e.snapshot()
		return nil
	})
	return own, err
}
