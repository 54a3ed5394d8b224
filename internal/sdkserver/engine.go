package sdkserver

import (
	"context"
	"errors"

	"github.com/corral-ml/corral/search"
)

type engineArguments struct {
	Params []search.Params
	IDs    []int
}

func (s *server) startEngine(ctx context.Context, a searchArguments) (none, error) {
	options, err := s.searchOptions(ctx, a)
	if err != nil {
		return none{}, invalid(err)
	}
	engine, err := search.NewEngine(ctx, options.Config)
	if err == nil {
		s.attachEngine(ctx, engine)
	}
	return none{}, err
}

// attachEngine makes an engine the one that the engine methods use, and passes its events to Python.
// An event is a notification, or a callback if the engine must wait for Python's listeners.
func (s *server) attachEngine(ctx context.Context, engine search.Engine) {
	s.engine.Store(&engine)
	pass := func(event string, model search.Model) {
		if s.hasListeners.Load() {
			_ = s.callBack(ctx, event, model, nil) // Python reports a listener's failure itself
		} else {
			s.notify(event, model)
		}
	}
	engine.Listen(search.Listener{
		Submitted:    func(model search.Model) { s.notify("submitted", model) },
		Started:      func(model search.Model) { pass("started", model) },
		Intermediate: func(model search.Model, _ float64) { pass("intermediate", model) },
		Ended:        func(model search.Model) { pass("ended", model) },
	})
}

func (s *server) setListening(_ context.Context, a struct{ Listening bool }) (none, error) {
	s.hasListeners.Store(a.Listening)
	return none{}, nil
}

// onEngine makes a method of a function that uses the attached engine.
func (s *server) onEngine(use func(context.Context, search.Engine, engineArguments) (any, error)) method {
	return decoding(func(ctx context.Context, a engineArguments) (any, error) {
		engine := s.engine.Load()
		if engine == nil {
			return nil, errors.New("there is no engine")
		}
		return use(ctx, *engine, a)
	})
}

func submitModels(_ context.Context, e search.Engine, a engineArguments) (any, error) {
	return e.Submit(asAny(a.Params)...)
}

func listModels(_ context.Context, e search.Engine, _ engineArguments) (any, error) {
	return e.Models(), nil
}

func waitForModels(ctx context.Context, e search.Engine, a engineArguments) (any, error) {
	_, err := e.Wait(ctx, a.IDs...)
	return nil, err
}

func waitForRoom(ctx context.Context, e search.Engine, _ engineArguments) (any, error) {
	return nil, e.WaitForRoom(ctx)
}

func countAvailable(_ context.Context, e search.Engine, _ engineArguments) (any, error) {
	return e.Available(), nil
}

func isBudgetExhausted(_ context.Context, e search.Engine, _ engineArguments) (any, error) {
	return e.BudgetExhausted(), nil
}

func isStopped(_ context.Context, e search.Engine, a engineArguments) (any, error) {
	return len(a.IDs) == 1 && e.Stopped(a.IDs[0]), nil
}

func cancelModels(_ context.Context, e search.Engine, a engineArguments) (any, error) {
	return nil, e.Cancel(a.IDs...)
}
