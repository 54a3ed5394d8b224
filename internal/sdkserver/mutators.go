package sdkserver

import (
	"context"
	"fmt"
	"slices"

	"github.com/corral-ml/corral/search/graph"
)

// An edit is a Python mutator's use of its draft.
type edit struct {
	Draft int64
	// Verb is a method of graph.Draft. Nodes are its arguments, by name, and Fresh the one that is yet to be placed.
	Verb       string
	Label      string
	Candidates []string
	Nodes      []string
	Fresh      *graph.Node
}

// mutators returns stand-ins for the driver's, which edit their drafts by requests.
func (b *bridge) mutators(ctx context.Context, names []string) (mutators []graph.Mutator) {
	for index, name := range names {
		mutators = append(mutators, graph.Mutator{Name: name, Mutate: func(draft *graph.Draft) error {
			id := b.drafted.Add(1)
			b.drafts.Store(id, draft)
			defer b.drafts.Delete(id)
			var invalid *string
			if err := b.ask(ctx, "mutate", []int64{int64(index), id}, &invalid); err != nil || invalid == nil {
				return err
			}
			return fmt.Errorf("%w: %s", graph.ErrInvalid, *invalid)
		}})
	}
	return mutators
}

func (b *bridge) edit(e edit) (result any, err error) {
	stored, open := b.drafts.Load(e.Draft)
	if !open {
		return nil, fmt.Errorf("a graph can be edited only while its mutator runs")
	}
	d := stored.(*graph.Draft)
	nodes := make([]*graph.Node, 3)
	for i, name := range e.Nodes {
		if place := slices.IndexFunc(d.Nodes(), func(n *graph.Node) bool { return n.Name == name }); place >= 0 {
			nodes[i] = d.Nodes()[place]
		}
	}
	switch e.Verb {
	case "Choose":
		result = slices.Index(e.Candidates, d.Choose(e.Label, e.Candidates...))
	case "Nodes":
		result = d.Nodes()
	case "Labelled":
		result = d.Labelled(e.Label)
	case "OfType":
		result = d.OfType(e.Label)
	case "Replace":
		result = d.Replace(nodes[0], e.Fresh)
	case "InsertAfter":
		result = d.InsertAfter(nodes[0], e.Fresh)
	case "Remove":
		d.Remove(nodes[0])
	case "Rewire":
		d.Rewire(nodes[0], nodes[1], nodes[2])
	}
	return result, d.Err()
}
