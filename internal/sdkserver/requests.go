package sdkserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/search"
)

// arguments are those of any request.
type arguments struct {
	Name    string
	Options search.Options
	Changes search.Changes
	// Space is the options', unless SpaceFile holds it. Params are theirs or the changes' to try first, or those to submit.
	Space     json.RawMessage
	SpaceFile string
	Params    []search.Params
	Originals []byte
	// Memory is a trial's, if it was given with a unit.
	Memory string
	// Permits, Lookup and Custom say which functions are the driver's to run.
	Permits, Lookup, Custom                        bool
	Resume, RetryFailed, KeepScores, Detach, Quiet bool
	Columns                                        int64

	// Mutators name the driver's, and Edit is what one asks for.
	Mutators []string
	Edit     edit

	IDs       []int
	Timeout   *float64
	Listening bool
}

func (b *bridge) perform(ctx context.Context, m message) (any, error) {
	var a arguments
	if err := json.Unmarshal(m.Value, &a); err != nil {
		return nil, &search.InputError{Err: fmt.Errorf("an argument is not valid: %w", err)}
	}
	if a.Timeout != nil {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(min(*a.Timeout, 1e9)*float64(time.Second)))
		defer cancel()
	}
	switch m.Op {
	case "run", "engine":
		options, err := b.options(ctx, a)
		if err != nil {
			return nil, &search.InputError{Err: err}
		} else if m.Op == "run" {
			return search.Run(ctx, options)
		}
		engine, err := search.NewEngine(ctx, options.Config)
		if err == nil {
			b.attach(ctx, engine)
		}
		return nil, err
	case "resume":
		a.Changes.Add, a.Changes.Output = a.params(), b.output(a)
		return search.Resume(ctx, a.Name, a.Changes)
	case "open":
		return search.Open(a.Name)
	case "originals":
		return search.Originals(a.Name)
	case "await":
		return search.Wait(ctx, a.Name)
	case "stop":
		experiment, err := search.Open(a.Name)
		if err != nil {
			return nil, err
		}
		return experiment, experiment.Stop(ctx, a.IDs...)
	case "edit":
		return b.edit(a.Edit)
	case "source":
		if a.Name != "" {
			experiment, err := search.Open(a.Name)
			if err != nil {
				return nil, err
			}
			a.Options = experiment.Options
		}
		return a.Options.Objective.Source(a.Params[0], b.mutators(ctx, a.Mutators)...)
	case "csv":
		var table bytes.Buffer
		experiment, err := search.Open(a.Name)
		if err == nil {
			err = experiment.WriteCSV(&table)
		}
		return table.String(), err
	}
	return b.useEngine(ctx, m.Op, a)
}

func (a arguments) params() (all []any) {
	for _, params := range a.Params {
		all = append(all, params)
	}
	return all
}

func (b *bridge) output(a arguments) io.Writer {
	if b.columns.Store(a.Columns); a.Quiet {
		return io.Discard
	}
	return b
}

func (b *bridge) options(ctx context.Context, a arguments) (o search.Options, err error) {
	o = a.Options
	o.First, o.Resume, o.RetryFailed, o.Detach, o.Output = a.params(), a.Resume, a.RetryFailed, a.Detach, b.output(a)
	o.KeepScores, o.Originals = a.KeepScores, a.Originals
	if o.Mutators = b.mutators(ctx, a.Mutators); a.SpaceFile != "" {
		if a.Space, err = search.ReadSpace(a.SpaceFile); err != nil {
			return o, err
		}
	}
	if a.Space != nil {
		o.Space = a.Space
	}
	if a.Memory != "" {
		size, err := units.ParseMB(a.Memory)
		if err != nil {
			return o, fmt.Errorf("a trial's memory: %w", err)
		}
		o.Resources = map[string]float64{"memory": float64(size) * units.MB}
		maps.Copy(o.Resources, a.Options.Resources)
	}
	if a.Permits {
		o.Permits = func(params search.Params) (bool, error) {
			var unmet search.Unmet
			if err := b.ask(ctx, "permits", params, &unmet); err != nil || unmet == "" {
				return err == nil, err
			}
			return false, unmet
		}
	}
	if a.Lookup {
		described, _ := json.Marshal(o.Objective) // it came from JSON
		o.Objective = search.Function(func(_ context.Context, t *search.Trial, params json.RawMessage) ([]trial.Report, error) {
			return b.lookUp(ctx, t, params)
		})
		if err := o.Objective.UnmarshalJSON(described); err != nil {
			return o, err
		}
	}
	if a.Custom {
		o.Custom = func(running context.Context, engine search.Engine) error {
			b.attach(ctx, engine)
			return b.ask(running, "strategy", nil, nil)
		}
	}
	return o, nil
}

func (b *bridge) lookUp(ctx context.Context, t *search.Trial, params json.RawMessage) ([]trial.Report, error) {
	var outcome struct {
		Reports []trial.Report
		Failure *trial.Failure
	}
	if err := b.ask(ctx, "lookup", trial.Task{Search: t.Search, ID: t.ID, Seed: t.Seed, Params: params}, &outcome); err != nil {
		return nil, trial.Fatal{Err: err}
	} else if outcome.Failure != nil {
		return outcome.Reports, outcome.Failure
	}
	return outcome.Reports, nil
}

// attach makes an engine the one that requests use, and passes its events on.
func (b *bridge) attach(ctx context.Context, engine search.Engine) {
	b.mu.Lock()
	b.engine = engine
	b.mu.Unlock()
	pass := func(op string) func(search.Model) {
		return func(model search.Model) {
			if b.listening.Load() {
				_ = b.ask(ctx, op, model, nil) // Python tells of a listener's failure itself
			} else {
				b.out.Send(outgoing{message{Op: op}, model})
			}
		}
	}
	engine.Listen(search.Listener{
		Submitted: func(model search.Model) { b.out.Send(outgoing{message{Op: "submitted"}, model}) },
		Started:   pass("started"), Ended: pass("ended"),
		Intermediate: func(model search.Model, _ float64) { pass("intermediate")(model) },
	})
}

func (b *bridge) useEngine(ctx context.Context, op string, a arguments) (any, error) {
	b.mu.Lock()
	engine := b.engine
	b.mu.Unlock()
	if engine == nil {
		return nil, errors.New("there is no engine")
	}
	switch op {
	case "submit":
		return engine.Submit(a.params()...)
	case "models":
		return engine.Models(), nil
	case "wait":
		_, err := engine.Wait(ctx, a.IDs...)
		return nil, err
	case "room":
		return nil, engine.WaitForRoom(ctx)
	case "available":
		return engine.Available(), nil
	case "exhausted":
		return engine.BudgetExhausted(), nil
	case "stopped":
		return len(a.IDs) == 1 && engine.Stopped(a.IDs[0]), nil
	case "cancel":
		return nil, engine.Cancel(a.IDs...)
	case "listen":
		b.listening.Store(a.Listening)
		return nil, nil
	}
	return nil, fmt.Errorf("unknown request %q", op)
}
