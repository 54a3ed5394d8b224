package search

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/search/stopper"
	"github.com/corral-ml/corral/internal/search/table"
	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/search/graph"
	"github.com/corral-ml/corral/spec"
)

// maxSlots is far above any cluster's, and stops a slip of the keyboard.
const maxSlots = 100_000

// A Config says how an engine tries models. It needs an Objective and a Mode.
type Config struct {
	// Engine is "py", which runs each trial in a process, or "benchmark", which looks it up on a simulated clock. For a Network it
	// is "base", which writes each model's source, or "cgo", which also trains several in one worker. The default follows from the objective.
	Engine    string    `json:"engine,omitempty"`
	Objective Objective `json:"objective"`
	// Mode is "min" or "max". For several metrics it has one for each, as in "max,min".
	Mode string `json:"mode"`
	// Metrics name the scores in a result that is an object. Without them it is "default", or else the only number.
	Metrics []string `json:"metrics,omitempty"`

	// Concurrency is how many trials run at once. Zero means one.
	Concurrency int `json:"concurrency,omitempty"`
	// MaxTrials and MaxDuration are the budget, and zero is no limit. Trials that outlast the time are stopped.
	MaxTrials   int           `json:"max_trials,omitempty"`
	MaxDuration spec.Duration `json:"max_duration,omitempty"`
	// TrialTimeout fails a trial that runs for longer. Retries is how often one that crashes or times out is tried again.
	TrialTimeout spec.Duration `json:"trial_timeout,omitempty"`
	Retries      int           `json:"retries,omitempty"`
	// ReuseWorkers has a registered function run one trial after another in a process, so that what it keeps
	// in a variable is loaded once for each worker. By default each trial has a new process.
	ReuseWorkers bool `json:"reuse_workers,omitempty"`
	// EarlyStopping is "median" or "asha", perhaps with settings, as in "asha:grace=2,factor=4".
	EarlyStopping string `json:"early_stopping,omitempty"`

	// Mutators edit each of a Network's candidates, in turn.
	Mutators []graph.Mutator `json:"-"`
	// Under cgo, Concurrency counts workers. Each trains up to MaxConcurrency models, by default 8, and
	// waits up to BatchWaitingTime, by default a second, for that many.
	MaxConcurrency   int            `json:"max_concurrency,omitempty"`
	BatchWaitingTime *spec.Duration `json:"batch_waiting_time,omitempty"`

	// Resources are each trial's, or each rank's: "CPU", "GPU", "memory" in bytes, and custom ones. Fractions are fine.
	Resources map[string]float64 `json:"resources,omitempty"`
	// Scheduler is one's name, or the handle of a pool. Nodes is by default the fewest that hold the trials.
	Scheduler string            `json:"scheduler,omitempty"`
	RunConfig spec.RunConfig    `json:"cfg,omitempty"`
	Nodes     int               `json:"nodes,omitempty"`
	Image     string            `json:"image,omitempty"`
	Setup     string            `json:"setup,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	// Dir is the trials' working directory, by default the caller's. Their own folders are in Storage, by default "corral-runs".
	Dir     string `json:"dir,omitempty"`
	Storage string `json:"storage,omitempty"`

	// Output gets the progress, and what functions print. It defaults to stderr.
	Output io.Writer `json:"-"`
}

// engines make a ledger's back end.
var engines = map[string]func(*setup) (executor, error){"py": newProcessExecutor, "base": newGraphExecutor, "cgo": newFusedExecutor, "benchmark": newSimulation}

// A setup is a config that has been checked, with its defaults spelt out.
type setup struct {
	Config
	goal     goal
	table    *table.Table
	stopper  *stopper.Stopper
	executor executor
	// slots is how many models run at once.
	slots int
	// path is the trials' PATH.
	path string
}

func (c Config) resolve(path string) (s *setup, err error) {
	s = &setup{Config: c, path: path}
	work := &s.Objective.work
	if work.Python != nil { // the caller may give the same objective to another search
		if work.Python = new(*work.Python); work.Python.Network != nil {
			work.Python.Network = new(*work.Python.Network)
		}
	}
	switch {
	case s.Engine != "":
	case work.Table != nil:
		s.Engine = "benchmark"
	case work.Python != nil && work.Python.Network != nil:
		s.Engine = "base"
	default:
		s.Engine = "py"
	}
	switch s.Concurrency = cmp.Or(c.Concurrency, 1); {
	case engines[s.Engine] == nil:
		return nil, fmt.Errorf("unknown engine %q; %s", s.Engine, suggest.Hint(s.Engine, slices.Collect(maps.Keys(engines))))
	case s.Objective.name() == "":
		return nil, errors.New("the search has no objective; give a function, a command or a table")
	case min(c.Concurrency, c.MaxTrials, c.Retries, c.Nodes) < 0 || min(c.MaxDuration, c.TrialTimeout) < 0:
		return nil, errors.New("the concurrency, budget, time limit, retries and nodes cannot be negative")
	case max(c.Concurrency, c.Nodes) > maxSlots:
		return nil, fmt.Errorf("the concurrency and the nodes are limited to %d", maxSlots)
	case strings.Contains(c.Storage, "://"):
		return nil, fmt.Errorf("a search's storage is a folder, not %s; a Trainer or a trial can write there itself", c.Storage)
	}
	if s.slots, err = s.Concurrency, s.checkFusion(); err != nil {
		return nil, err
	}
	if s.goal, err = newGoal(c.Mode, c.Metrics); err != nil {
		return nil, err
	}
	if c.EarlyStopping != "" {
		if s.stopper, err = stopper.New(c.EarlyStopping); err != nil {
			return nil, err
		}
	}
	if s.Dir, err = filepath.Abs(c.Dir); err == nil && s.Engine != "benchmark" {
		_, err = os.ReadDir(s.Dir)
	}
	if err != nil {
		return nil, fmt.Errorf("the trials' working directory: %w", err)
	}
	if work.Table != nil {
		if err := s.loadTable(); err != nil {
			return nil, err
		}
	}
	s.Mode = strings.Join(keyvalue.List(c.Mode), ",")
	s.executor, err = engines[s.Engine](s)
	return s, err
}

func (s *setup) loadTable() (err error) {
	source := *s.Objective.work.Table
	if s.table, err = table.Load(source, s.Metrics); err != nil {
		return err
	} else if source.Path, err = filepath.Abs(source.Path); err != nil {
		return err
	}
	s.Objective.work.Table, s.Metrics = &source, s.table.Metrics
	s.goal, err = newGoal(s.Mode, s.Metrics)
	return err
}

// outputs returns the folder that holds the trials' own, as they see it.
func (c Config) outputs(run string) string {
	return filepath.Join(cmp.Or(c.Storage, "corral-runs"), run)
}

// here returns such a path as this process sees it.
func (c Config) localPath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}
