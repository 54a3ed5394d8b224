package search

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/search/graph"
)

// graphExecutor runs the base engine. It is a processExecutor that writes each trial's source. Equal networks, called
// twins, are trained only once, unless the search repeats.
type graphExecutor struct {
	*processExecutor
	controller *controller
	network    *trial.Network
	// firstWithKey has the id of the model that is trained for each key. The controller's lock guards it.
	firstWithKey map[string]int
}

func newGraphExecutor(s *setup) (executor, error) {
	python := s.Objective.work.Python
	if python == nil || python.Network == nil {
		return nil, fmt.Errorf(
			"the %s engine takes a model space, from nas.run or Network; the py engine takes any objective", s.Engine)
	}
	own, err := newProcessExecutor(s)
	if err != nil {
		return nil, err
	}
	x := &graphExecutor{processExecutor: own.(*processExecutor), network: python.Network}
	x.firstWithKey = map[string]int{}
	return x, x.network.Parse()
}

func (x *graphExecutor) open(ctx context.Context, c *controller) error {
	x.controller = c
	c.update(func() {
		for m := range c.ended(0) {
			if m.Twin == nil && m.hasReusableResult() {
				x.firstWithKey[x.keyOf(m)] = m.ID
			}
		}
	})
	return x.processExecutor.open(ctx, c)
}

// keyOf returns a key that is equal for twins: the same network with the same hyperparameters.
func (x *graphExecutor) keyOf(m *Model) string {
	return m.Network + x.network.Rest(string(m.Params))
}

func (m *Model) hasReusableResult() bool {
	fellBehind := m.State == Stopped && m.Cause != nil && m.Cause.Reason == ReasonBehind
	return !m.Outdated && (m.State == Trained || fellBehind)
}

func (x *graphExecutor) start(a *attempt) {
	x.launch(a, func(ctx context.Context) error {
		g, err := x.prepare(ctx, a, func() {})
		if g == nil {
			return err
		}
		a.task.Source = g.Source()
		return x.runner.Run(ctx, a.task, a)
	})
}

// prepare returns the attempt's graph, or nil if there is nothing to train. It calls waiting before it waits for a
// twin's result.
func (x *graphExecutor) prepare(ctx context.Context, a *attempt, waiting func()) (*graph.Graph, error) {
	c := x.controller
	g, mutations, err := x.network.Candidate(string(a.task.Params), c.Mutators)
	if err == nil && slices.ContainsFunc(mutations, func(m graph.Mutation) bool { return len(m.Edits) > 0 }) {
		before, _, _ := x.network.Candidate(string(a.task.Params), nil) // the mutators began with it
		a.task.Unmutated = before.Source()
	}
	described := event{ID: &a.id, Mutations: mutations}
	if err == nil {
		described.Network = g.Hash()
	}
	var twin *Model
	// settled reports whether it is known yet if this model trains or reuses a twin's result.
	settled := func() bool {
		key := x.keyOf(c.models[a.id])
		id, known := x.firstWithKey[key]
		first := c.models[id]
		switch {
		case a.task.Repeat || !known || id == a.id:
			x.firstWithKey[key] = a.id
		case first.State == Running:
			return false
		case first.hasReusableResult():
			twin = first
		default:
			x.firstWithKey[key] = a.id
		}
		return true
	}
	// Models go in the order of their ids, so that timing does not decide which of two twins trains.
	isEarlier := func(other *attempt) bool { return other.id < a.id && !other.described }
	if err := c.await(ctx, func() bool { return !slices.ContainsFunc(c.attempts, isEarlier) }); err != nil {
		return nil, err
	}
	c.update(func() {
		c.record(described)
		a.described = true
		if err == nil {
			settled()
		}
	})
	if errors.Is(err, graph.ErrInvalid) {
		return nil, trial.Invalid(err)
	}
	if err != nil {
		return nil, trial.AsFailure(err)
	}
	if !withLock(c, settled) {
		waiting()
		err = c.await(ctx, settled)
	}
	if err != nil {
		return nil, err
	}
	if twin == nil {
		return g, nil
	}
	c.update(func() {
		if !a.abandoned {
			a.abandon()
			c.record(event{
				ID: &a.id, State: twin.State, Scores: twin.Scores, Metrics: twin.Metrics, Cause: twin.Cause,
				Twin: &twin.ID,
			})
		}
	})
	return nil, nil
}
