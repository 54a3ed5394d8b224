// Package search finds the parameters with which a model does best.
//
// Run is a whole experiment: a strategy proposes parameters, an engine tries them, and all is stored, so that
// a search that is killed can be resumed. NewEngine gives the engine alone, for a strategy of your own.
//
// Trials run in copies of the program, so it must call corral.Init at the top of main. Only the benchmark engine does
// not need that.
package search

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
)

// An Engine tries models. It is safe for concurrent use.
//
// The benchmark engine's clock is simulated. It moves while somebody waits, when Available or Stopped
// has found the engine busy, and by itself if the engine is left alone for a tenth of a second.
type Engine interface {
	// Submit queues a model for each set of params, which is anything that encodes as a JSON object, and returns their
	// ids. A model that the budget has no room for is Stopped at once, and one that could never run is Invalid.
	Submit(params ...any) ([]int, error)
	// Models returns all that have been submitted, in order. A model's ID is its index.
	Models() []Model
	// Wait returns the models once they have ended and the listeners have been told. With no ids it waits for all.
	Wait(ctx context.Context, ids ...int) ([]Model, error)
	// Available returns how many more models would start at once.
	Available() int
	// WaitForRoom returns once Available is not zero, or the budget is exhausted.
	WaitForRoom(ctx context.Context) error
	// BudgetExhausted reports whether no further model would run.
	BudgetExhausted() bool
	// Stopped reports whether a model has ended, in whatever state.
	Stopped(id int) bool
	// Cancel stops those of the models that have not ended.
	Cancel(ids ...int) error
	// Listen adds a listener, and returns a function that removes it.
	Listen(Listener) (remove func())
	// Close ends the engine's processes. Whoever still waits gets ErrClosed.
	Close() error
}

// A Listener is told about every model, one call at a time and in order. It may use the engine, but must not wait for
// it. Any field may be nil.
type Listener struct {
	// Submitted is called first, and Started for each attempt. A trial waits while Intermediate runs, so Intermediate
	// can cancel it.
	Submitted, Started func(Model)
	Intermediate       func(model Model, value float64)
	// Final is called for a model that has been trained, and then Ended, which is called once for every model.
	Final, Ended func(Model)
}

// ErrClosed is the error of an engine that has been closed.
var ErrClosed = errors.New("the engine is closed")

// An InputError says that a search was refused before any trial ran.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

func refused(err error) error {
	if err == nil || errors.As(err, new(*InputError)) {
		return err
	}
	return &InputError{err}
}

// NewEngine returns the engine that config names, once it can run models. It stores nothing.
func NewEngine(ctx context.Context, config Config) (Engine, error) {
	setup, err := config.resolve(os.Getenv("PATH"))
	if err != nil {
		return nil, refused(err)
	}
	name := newName(setup.Objective.name())
	c := newController(setup, name, name, new(history), newStatus(config.Output))
	c.seed = rand.Int64()
	if err := c.open(ctx); err != nil {
		return nil, err
	}
	return c, nil
}
