package sdkserver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/search/graph"
)

// mutators returns stand-ins for the driver's mutators. Each calls back, and Python edits the draft with graph.edit.
func (s *server) mutators(ctx context.Context, names []string) (mutators []graph.Mutator) {
	for index, name := range names {
		mutate := func(draft *graph.Draft) error { return s.mutate(ctx, index, draft) }
		mutators = append(mutators, graph.Mutator{Name: name, Mutate: mutate})
	}
	return mutators
}

func (s *server) mutate(ctx context.Context, mutator int, draft *graph.Draft) error {
	id := s.lastDraft.Add(1)
	s.drafts.Store(id, draft)
	defer s.drafts.Delete(id)
	err := s.callBack(ctx, "mutate", []int64{int64(mutator), id}, nil)
	failure, fromPython := errors.AsType[*callError](err)
	switch {
	case !fromPython:
		return err
	case failure.Code == codeInvalid:
		return fmt.Errorf("%w: %s", graph.ErrInvalid, failure.Message)
	}
	return errors.New(failure.Message) // without its code, since the search decides what this failure means
}

// An edit calls the method of graph.Draft that Verb names.
type edit struct {
	Draft      int64
	Verb       string
	Label      string
	Candidates []string
	// Nodes are the method's nodes, by name. Fresh is a node that is yet to be placed.
	Nodes [3]string
	Fresh *graph.Node
}

func (s *server) editDraft(_ context.Context, e edit) (result any, err error) {
	stored, open := s.drafts.Load(e.Draft)
	if !open {
		return nil, errors.New("a graph can be edited only while its mutator runs")
	}
	draft := stored.(*graph.Draft)
	node := func(argument int) *graph.Node {
		for _, node := range draft.Nodes() {
			if node.Name == e.Nodes[argument] {
				return node
			}
		}
		return nil // which the draft refuses
	}
	switch e.Verb {
	case "Choose":
		result = slices.Index(e.Candidates, draft.Choose(e.Label, e.Candidates...))
	case "Nodes":
		result = draft.Nodes()
	case "Labelled":
		result = draft.Labelled(e.Label)
	case "OfType":
		result = draft.OfType(e.Label)
	case "Replace":
		result = draft.Replace(node(0), e.Fresh)
	case "InsertAfter":
		result = draft.InsertAfter(node(0), e.Fresh)
	case "Remove":
		draft.Remove(node(0))
	case "Rewire":
		draft.Rewire(node(0), node(1), node(2))
	}
	return result, draft.Err()
}

type sourceArguments struct {
	Objective search.Objective
	Params    search.Params
	Mutators  []string
}

// graphSource returns a candidate's graph as a Python module.
func (s *server) graphSource(ctx context.Context, a sourceArguments) (string, error) {
	return a.Objective.Source(a.Params, s.mutators(ctx, a.Mutators)...)
}
