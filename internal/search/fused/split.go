// Package fused decides which candidates train together, and what of their graphs is then computed once.
package fused

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/corral-ml/corral/search/graph"
)

// steady lists the modules, functions and methods that give the same in training as in evaluation, and draw no random number.
var deterministic = strings.Fields(`Linear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding LayerNorm GroupNorm RMSNorm
	Identity Flatten Unflatten ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Mish Hardswish Hardsigmoid Sigmoid Tanh Softmax Softplus
	MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d Upsample
	add sub mul truediv floordiv div neg pow matmul iadd isub imul itruediv getitem getattr cat stack mean sum exp log sqrt abs clamp
	relu relu_ gelu silu sigmoid tanh softmax max_pool2d avg_pool2d adaptive_avg_pool2d interpolate pad normalize linear conv2d layer_norm
	flatten view reshape permute transpose contiguous squeeze unsqueeze expand size float to`)

// Split returns the start that all the candidates share, and the rest of each. That takes the shared graph's results before its own inputs.
// There is nothing to share, and shared is nil, unless some of it has weights.
func Split(candidates []*graph.Graph) (shared *graph.Graph, rests []*graph.Graph) {
	common := commonPrefix(candidates)
	shared = new(graph.Graph)
	needed := map[string]bool{}
	for _, candidate := range candidates {
		for _, n := range candidate.Nodes {
			for _, name := range n.Inputs() {
				needed[name] = needed[name] || !common[n.Name]
			}
		}
	}
	results := graph.Value{Group: "tuple"}
	var passedOn []*graph.Node
	for _, n := range candidates[0].Nodes {
		if !common[n.Name] {
			continue
		}
		if shared.Nodes = append(shared.Nodes, n); needed[n.Name] && n.Kind != graph.Input {
			results.Items, passedOn = append(results.Items, graph.Value{Node: n.Name}), append(passedOn, &graph.Node{Name: n.Name, Kind: graph.Input})
		}
	}
	if len(candidates) < 2 || !slices.ContainsFunc(shared.Nodes, func(n *graph.Node) bool { return n.Untrained }) {
		return nil, candidates
	}
	last := candidates[0].Nodes[len(candidates[0].Nodes)-1]
	shared.Nodes = append(shared.Nodes, &graph.Node{Name: last.Name, Kind: graph.Output, Args: []graph.Value{results}})
	for _, candidate := range candidates {
		own := slices.DeleteFunc(slices.Clone(candidate.Nodes), func(n *graph.Node) bool { return common[n.Name] && n.Kind != graph.Input })
		rests = append(rests, &graph.Graph{Nodes: slices.Concat(passedOn, own)})
	}
	return shared, rests
}

// commonPrefix names the nodes that every candidate has alike, and whose results follow from the inputs alone.
func commonPrefix(candidates []*graph.Graph) map[string]bool {
	counts := map[string]int{}
	encoded := func(n *graph.Node) string {
		text, _ := json.Marshal(n) // it holds only text and numbers
		return string(text)
	}
	for _, candidate := range candidates {
		for _, n := range candidate.Nodes {
			counts[encoded(n)]++
		}
	}
	common := map[string]bool{}
	for _, n := range candidates[0].Nodes {
		follows := !slices.ContainsFunc(n.Inputs(), func(name string) bool { return !common[name] })
		common[n.Name] = n.Kind == graph.Input || follows && counts[encoded(n)] == len(candidates) && isDeterministic(n) && !strings.Contains(encoded(n), "self.training")
	}
	// What is shared runs first, so it must not pass a step that changes a tensor, nor change one that an earlier step reads.
	for _, candidate := range candidates {
		changed, read := false, map[string]bool{}
		for _, n := range candidate.Nodes {
			inputs := n.Inputs()
			touchesShared := slices.ContainsFunc(inputs, func(name string) bool { return common[name] })
			if n.Kind != graph.Input && (changed || slices.ContainsFunc(inputs, func(name string) bool { return !common[name] }) ||
				n.InPlace() && (len(read) > 0 || slices.ContainsFunc(candidate.Nodes, func(in *graph.Node) bool { return in.Kind == graph.Input && in.Name == inputs[0] }))) {
				common[n.Name] = false
			}
			if !common[n.Name] && touchesShared {
				changed, read[n.Name] = changed || n.InPlace(), true
			}
		}
	}
	for _, n := range candidates[0].Nodes {
		common[n.Name] = common[n.Name] && !slices.ContainsFunc(n.Inputs(), func(name string) bool { return !common[name] })
	}
	return common
}

func isDeterministic(n *graph.Node) bool {
	name := n.Target[strings.LastIndexByte(n.Target, '.')+1:]
	switch {
	case n.Kind == graph.Module && n.Frozen:
		return !strings.HasPrefix(name, "FractionalMaxPool")
	case n.Kind == graph.Tensor:
		return n.Untrained
	case n.Kind == graph.Module && !n.Untrained && (strings.HasPrefix(name, "Conv") || strings.HasSuffix(name, "Norm") || slices.Contains([]string{"Linear", "Embedding", "PReLU"}, name)):
		return false
	}
	return slices.Contains(deterministic, name)
}
