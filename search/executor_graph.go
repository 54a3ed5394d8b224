package search

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/search/graph"
)

// graphs is the base engine's back end: live, with each trial's source written here. A network is trained once, unless the search repeats.
type graphExecutor struct {
	*processExecutor
	controller *controller
	network    *trial.Network
	// firsts, under the ledger's lock, has the model that stands for each network and its hyperparameters.
	firstWithKey map[string]int
}

func newGraphExecutor(s *setup) (executor, error) {
	python := s.Objective.work.Python
	if python == nil || python.Network == nil {
		return nil, fmt.Errorf("the %s engine takes a model space, from nas.run or Network; the py engine takes any objective", s.Engine)
	}
	own, err := newProcessExecutor(s)
	if err != nil {
		return nil, err
	}
	return &graphExecutor{processExecutor: own.(*processExecutor), network: python.Network, firstWithKey: map[string]int{}}, python.Network.Parse()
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

func (x *graphExecutor) keyOf(m *Model) string {
	return m.Network + x.network.Rest(string(m.Params))
}

func (m *Model) hasReusableResult() bool {
	return !m.Outdated && (m.State == Trained || m.State == Stopped && m.Cause != nil && m.Cause.Reason == ReasonBehind)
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

// prepare returns the attempt's graph, or none if there is nothing to train. It calls waiting before it waits for a twin.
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
	settled := func() bool {
		key := x.keyOf(c.models[a.id])
		first, known := x.firstWithKey[key]
		switch {
		case a.task.Repeat || !known || first == a.id || c.models[first].State == Queued || c.models[first].State.Ended() && !c.models[first].hasReusableResult():
			x.firstWithKey[key] = a.id
		case c.models[first].State == Running:
			return false
		default:
			twin = c.models[first]
		}
		return true
	}
	// Models are taken in their order, so that which of two twins trains is no matter of chance.
	isEarlier := func(other *attempt) bool { return other.id < a.id && !other.described }
	if err := c.await(ctx, func() bool { return !slices.ContainsFunc(c.attempts, isEarlier) }); err != nil {
		return nil, err
	}
	c.update(func() {
		c.record(described)
		if a.described = true; err == nil {
			settled()
		}
	})
	if errors.Is(err, graph.ErrInvalid) {
		return nil, &trial.Failure{Reason: ReasonInvalid, Message: "is invalid: " + err.Error()}
	} else if err != nil {
		return nil, trial.AsFailure(err)
	}
	if !withLock(c, settled) {
		waiting()
		err = c.await(ctx, settled)
	}
	if err != nil {
		return nil, err
	} else if twin == nil {
		return g, nil
	}
	c.update(func() {
		if !a.abandoned {
			a.abandon()
			c.record(event{ID: &a.id, State: twin.State, Scores: twin.Scores, Metrics: twin.Metrics, Cause: twin.Cause, Twin: &twin.ID})
		}
	})
	return nil, nil
}
