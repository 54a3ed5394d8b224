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
type graphs struct {
	*live
	ledger  *ledger
	network *trial.Network
	// firsts, under the ledger's lock, has the model that stands for each network and its hyperparameters.
	firsts map[string]int
}

func newGraphs(s *setup) (backEnd, error) {
	python := s.Objective.work.Python
	if python == nil || python.Network == nil {
		return nil, fmt.Errorf("the %s engine takes a model space, from nas.run or Network; the py engine takes any objective", s.Engine)
	}
	own, err := newLive(s)
	if err != nil {
		return nil, err
	}
	return &graphs{live: own.(*live), network: python.Network, firsts: map[string]int{}}, python.Network.Parse()
}

func (b *graphs) open(ctx context.Context, l *ledger) error {
	b.ledger = l
	l.update(func() {
		for m := range l.ended(0) {
			if m.Twin == nil && m.standsForTwins() {
				b.firsts[b.keyOf(m)] = m.ID
			}
		}
	})
	return b.live.open(ctx, l)
}

func (b *graphs) keyOf(m *Model) string {
	return m.Network + b.network.Rest(string(m.Params))
}

func (m *Model) standsForTwins() bool {
	return !m.Outdated && (m.State == Trained || m.State == Stopped && m.Cause != nil && m.Cause.Reason == ReasonBehind)
}

func (b *graphs) start(a *attempt) {
	b.launch(a, func(ctx context.Context) error {
		g, err := b.prepare(ctx, a, func() {})
		if g == nil {
			return err
		}
		a.task.Source = g.Source()
		return b.runner.Run(ctx, a.task, a)
	})
}

// prepare returns the attempt's graph, or none if there is nothing to train. It calls waiting before it waits for a twin.
func (b *graphs) prepare(ctx context.Context, a *attempt, waiting func()) (*graph.Graph, error) {
	l := b.ledger
	g, history, err := b.network.Candidate(string(a.task.Params), l.Mutators)
	if err == nil && slices.ContainsFunc(history, func(m graph.Mutation) bool { return len(m.Edits) > 0 }) {
		before, _, _ := b.network.Candidate(string(a.task.Params), nil) // the mutators began with it
		a.task.Unmutated = before.Source()
	}
	described := event{ID: &a.id, Mutations: history}
	if err == nil {
		described.Network = g.Hash()
	}
	var twin *Model
	settled := func() bool {
		key := b.keyOf(l.models[a.id])
		first, known := b.firsts[key]
		switch {
		case a.task.Repeat || !known || first == a.id || l.models[first].State == Queued || l.models[first].State.Ended() && !l.models[first].standsForTwins():
			b.firsts[key] = a.id
		case l.models[first].State == Running:
			return false
		default:
			twin = l.models[first]
		}
		return true
	}
	// Models are taken in their order, so that which of two twins trains is no matter of chance.
	isEarlier := func(other *attempt) bool { return other.id < a.id && !other.described }
	if err := l.await(ctx, func() bool { return !slices.ContainsFunc(l.attempts, isEarlier) }); err != nil {
		return nil, err
	}
	l.update(func() {
		l.record(described)
		if a.described = true; err == nil {
			settled()
		}
	})
	if errors.Is(err, graph.ErrInvalid) {
		return nil, &trial.Failure{Reason: ReasonInvalid, Message: "is invalid: " + err.Error()}
	} else if err != nil {
		return nil, trial.AsFailure(err)
	}
	if !look(l, settled) {
		waiting()
		err = l.await(ctx, settled)
	}
	if err != nil {
		return nil, err
	} else if twin == nil {
		return g, nil
	}
	l.update(func() {
		if !a.abandoned {
			a.abandon()
			l.record(event{ID: &a.id, State: twin.State, Scores: twin.Scores, Metrics: twin.Metrics, Cause: twin.Cause, Twin: &twin.ID})
		}
	})
	return nil, nil
}
