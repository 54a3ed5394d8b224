package monitor

import (
	"slices"

	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/search/graph"
)

// A Layer is a node of a trial's graph.
type Layer struct {
	Name string     `json:"name"`
	Kind graph.Kind `json:"kind"`
	// Text is the call that the layer makes. Choice is the label of the choice that selected it, if one did.
	Text   string   `json:"text"`
	Choice string   `json:"choice,omitempty"`
	Frozen bool     `json:"frozen,omitempty"`
	Inputs []string `json:"inputs"`
}

// layers returns a trial's graph as it was before any mutator, or nil if there is none.
func (e *experiment) layers(m *search.Model) (layers []Layer) {
	g, err := e.Objective.Graph(m.Params)
	if err != nil {
		return nil
	}
	params := e.trial(m).Params
	for _, n := range g.Nodes {
		layer := Layer{
			Name: n.Name, Kind: n.Kind, Text: n.String(), Frozen: n.Frozen,
			Inputs: append([]string{}, slices.Compact(n.Inputs())...),
		}
		if slices.ContainsFunc(params, func(p Param) bool { return p.Name == n.Label }) {
			layer.Choice = n.Label
		}
		layers = append(layers, layer)
	}
	return layers
}
