package search

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/claim"
	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/search/strategy"
)

// Options describe an experiment.
type Options struct {
	Config
	// Name is what it is stored as. By default it gets a new name.
	Name string `json:"name,omitempty"`
	// Space is a Space, or NNI's JSON as a json.RawMessage. A Table brings its own.
	Space json.Marshaler `json:"-"`
	// Constraints are expressions, such as "width % heads == 0". Params that fail one, or that Permits refuses, are
	// never proposed. Permits may refuse with an Unmet.
	Constraints []string                   `json:"constraints,omitempty"`
	Permits     func(Params) (bool, error) `json:"-"`

	// Strategy is "surrogate", which is the default, "random", "grid", "evolution", "tpe" or "policy", perhaps with
	// settings, as in "evolution:population=50". Custom takes its place, and needs no space. After a resume, Custom
	// finds the earlier models in the engine.
	Strategy string                              `json:"strategy,omitempty"`
	Custom   func(context.Context, Engine) error `json:"-"`
	// Seed is by default drawn at random, and stored. Repeat lets the strategy propose what has been tried.
	Seed   *int64 `json:"seed,omitempty"`
	Repeat bool   `json:"repeat,omitempty"`
	// First are params to try before the strategy's. A budget that has no room for them grows.
	First []any `json:"-"`

	// Resume goes on with the search of that name, if there is one, under these options. Its space, mode and metrics
	// must be the same. It tries those of First that are new, and with RetryFailed the failed trials again. If the
	// objective has changed, the earlier trials are Outdated, unless KeepScores is set.
	Resume, RetryFailed, KeepScores bool `json:"-"`
	// Originals are what a Python driver needs to give the options their types back. They are stored beside the space.
	Originals []byte `json:"-"`
	// Detach returns at once, and leaves the search to a process of its own. It cannot be combined with Permits,
	// Mutators, Custom or an unregistered function.
	Detach bool `json:"-"`
}

// Run runs an experiment until its budget or its space is used up. Ending ctx interrupts it.
// An Experiment is returned even with an error, unless no trial could start. An *InputError means that the options were
// refused.
func Run(ctx context.Context, options Options) (*Experiment, error) {
	r := record{Version: formatVersion, Created: time.Now(), Options: options, Path: os.Getenv("PATH")}
	o := options.Objective
	isLocal := o.runner != nil || o.function != nil && o.work.Function == ""
	r.Bound = isLocal || options.Permits != nil || options.Mutators != nil || options.Custom != nil
	var err error
	if options.Space != nil {
		r.Space, err = json.Marshal(options.Space)
		if err != nil {
			return nil, refused(fmt.Errorf("the space: %w", err))
		}
	}
	switch {
	case options.Resume && options.Name == "":
		return nil, refused(errors.New("a search is resumed by its name; give one"))
	case options.Detach && r.Bound:
		return nil, refused(errors.New("a detached search cannot call back into this program; " +
			"use a built-in strategy, constraints that are expressions, and a function that runs in workers"))
	}
	d, err := newDriver(r)
	if err != nil {
		return nil, refused(err)
	}
	first, err := d.normalise(options.First)
	if err == nil {
		d.folder, err = folderOf(cmp.Or(options.Name, newName(options.Objective.name())))
	}
	if err == nil {
		err = d.claim(ctx)
	}
	if err != nil {
		return nil, err
	}
	initial := request{Add: first, given: true, RetryFailed: options.RetryFailed, KeepScores: options.KeepScores}
	return d.launch(ctx, initial, options.Detach)
}

// newDriver checks a record, and fills in its defaults.
func newDriver(r record) (d *driver, err error) {
	d = &driver{record: r}
	d.setup, err = r.resolve(r.Path)
	if err != nil {
		return nil, err
	}
	d.record.Config = d.setup.Config
	if table := d.setup.table; r.Space == nil && table != nil {
		d.record.Space, _ = json.Marshal(json.RawMessage(table.Space())) // as it will be read back
	}
	if r.Mutators != nil && r.Custom == nil && d.record.Space != nil {
		network := d.record.Objective.work.Python.Network
		d.record.Space, err = network.Explore(d.record.Space, r.Mutators)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case r.Custom != nil && (r.Strategy != "" || r.Repeat || r.Permits != nil || r.Constraints != nil):
		return nil, errors.New("a strategy of your own chooses every model itself; leave out the built-in one, " +
			"repeat and the constraints")
	case r.Custom != nil && d.record.Space == nil:
		return d, nil
	case d.record.Space == nil:
		return nil, errors.New("the search has no space; say what each parameter may be")
	}
	d.space, err = space.Parse(d.record.Space)
	if err != nil || r.Custom != nil {
		return d, err
	}
	if err := r.Objective.work.CheckMacros(d.space.Always()); err != nil {
		return nil, err
	}
	for _, constraint := range r.Constraints {
		if err := d.space.Constrain(constraint); err != nil {
			return nil, err
		}
	}
	if r.Permits != nil {
		d.space.Require(r.check)
	}
	if d.setup.table != nil {
		if err := d.setup.table.Restrict(d.space); err != nil {
			return nil, err
		}
	}
	d.record.Strategy = cmp.Or(r.Strategy, strategy.Default)
	_, err = strategy.New(r.Strategy, d.space, 0, r.Repeat)
	return d, err
}

// normalise returns params as the strategy would have written them. They must be in the space, though they need not
// meet its constraints.
func (d *driver) normalise(values []any) (all []Params, err error) {
	for _, value := range values {
		params, err := paramsOf(value)
		if err != nil {
			return nil, err
		}
		if d.space != nil {
			point, err := d.space.Locate(string(params))
			if err != nil {
				return nil, refused(fmt.Errorf("the trial %s: %w", params, err))
			}
			params = Params(d.space.Render(point))
		}
		all = append(all, params)
	}
	return all, nil
}

// claim locks the folder, and decides whether the search is new.
func (d *driver) claim(ctx context.Context) (err error) {
	name := d.folder.name()
	if err := os.MkdirAll(string(d.folder), 0o700); err != nil {
		return err
	}
	d.lock, err = d.folder.lock(ctx)
	if errors.Is(err, claim.ErrHeld) {
		return refused(
			fmt.Errorf("the search %s is running; choose another name, or end it with corral search stop %[1]s", name))
	}
	if err != nil {
		return err
	}
	d.record.Name, d.isNew = name, !d.folder.exists()
	if !d.isNew && d.record.Resume {
		err = d.takeOver()
	} else if !d.isNew {
		// A search in which every trial failed gives up its name.
		h, _, unread := d.folder.read()
		if unread != nil || h.state != ExperimentFailed || h.counts[Trained]+h.counts[Stopped] > 0 {
			err = refused(fmt.Errorf("there is a search called %s already; resume it, choose another name, "+
				"or remove it with corral search delete %[1]s", name))
		}
		d.isNew = true
	}
	if err == nil && d.isNew {
		d.record.Seed = cmp.Or(d.record.Seed, new(rand.Int64N(1<<31)))
		err = os.RemoveAll(d.folder.file("journal.jsonl"))
	}
	if err == nil {
		err = d.keepInput()
	}
	if err != nil {
		return errors.Join(err, d.lock.Close())
	}
	return nil
}

// takeOver checks that the stored search's trials mean the same under the new options, and adopts its age and seed.
func (d *driver) takeOver() error {
	old, err := d.folder.record()
	if err != nil {
		return err
	}
	var before bytes.Buffer
	_ = json.Compact(&before, old.Space) // it may have none
	oldGoal, _ := newGoal(old.Mode, old.Metrics)
	for what, same := range map[string]bool{
		"space":  before.String() == string(d.record.Space),
		"mode":   slices.Equal(oldGoal.signs, d.setup.goal.signs),
		"metric": slices.Equal(old.Metrics, d.record.Metrics),
	} {
		if !same {
			return refused(fmt.Errorf("the search %s had another %s; give the same to resume it, or choose a new name",
				old.Name, what))
		}
	}
	d.record.Created, d.record.Seed = old.Created, cmp.Or(d.record.Seed, old.Seed)
	return nil
}

// keepInput copies a Python function into the folder, so that the search can go on without its script.
func (d *driver) keepInput() error {
	if err := d.folder.keepOriginals(d.record.Originals); err != nil {
		return err
	}
	python := d.record.Objective.work.Python
	if python == nil {
		return nil
	}
	data, err := os.ReadFile(python.Input)
	if err != nil {
		return err
	}
	python.Input = d.folder.file("input")
	return atomicfile.Write(python.Input, data)
}
