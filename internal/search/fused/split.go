// Package fused decides which candidates train together, and which part of their graphs is then computed only once.
package fused

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/corral-ml/corral/search/graph"
)

// deterministic lists the modules, functions and methods that draw no random number, and give the same result in
// training as in evaluation.
var deterministic = strings.Fields(`Linear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d
	Embedding LayerNorm GroupNorm RMSNorm Identity Flatten Unflatten ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Mish
	Hardswish Hardsigmoid Sigmoid Tanh Softmax Softplus MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d
	AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d Upsample
	add sub mul truediv floordiv div neg pow matmul iadd isub imul itruediv getitem getattr cat stack mean sum exp log
	sqrt abs clamp relu relu_ gelu silu sigmoid tanh softmax max_pool2d avg_pool2d adaptive_avg_pool2d interpolate pad
	normalize linear conv2d layer_norm flatten view reshape permute transpose contiguous squeeze unsqueeze expand size
	float to`)

// Split returns the prefix that all the candidates share, and the rest of each. A rest takes the shared graph's results
// before its own inputs. shared is nil unless the prefix has weights, since nothing else is worth sharing.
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
		shared.Nodes = append(shared.Nodes, n)
		if needed[n.Name] && n.Kind != graph.Input {
			results.Items = append(results.Items, graph.Value{Node: n.Name})
			passedOn = append(passedOn, &graph.Node{Name: n.Name, Kind: graph.Input})
		}
	}
	if len(candidates) < 2 || !slices.ContainsFunc(shared.Nodes, func(n *graph.Node) bool { return n.Untrained }) {
		return nil, candidates
	}
	last := candidates[0].Nodes[len(candidates[0].Nodes)-1]
	shared.Nodes = append(shared.Nodes, &graph.Node{Name: last.Name, Kind: graph.Output, Args: []graph.Value{results}})
	isShared := func(n *graph.Node) bool { return common[n.Name] && n.Kind != graph.Input }
	for _, candidate := range candidates {
		own := slices.DeleteFunc(slices.Clone(candidate.Nodes), isShared)
		rests = append(rests, &graph.Graph{Nodes: slices.Concat(passedOn, own)})
	}
	return shared, rests
}

// commonPrefix names the nodes that are equal in every candidate, and whose results follow from the inputs alone.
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
	isCommon := func(name string) bool { return common[name] }
	usesOnlyCommon := func(n *graph.Node) bool {
		return !slices.ContainsFunc(n.Inputs(), func(name string) bool { return !common[name] })
	}
	for _, n := range candidates[0].Nodes {
		text := encoded(n)
		isFixed := isDeterministic(n) && !strings.Contains(text, "self.training")
		common[n.Name] = n.Kind == graph.Input || usesOnlyCommon(n) && counts[text] == len(candidates) && isFixed
	}
	// The shared nodes run first. So none may move ahead of a step that changes a tensor in place, or itself change
	// a tensor that an earlier step reads.
	for _, candidate := range candidates {
		changed, read, isInput := false, false, map[string]bool{}
		for _, n := range candidate.Nodes {
			if n.Kind == graph.Input {
				isInput[n.Name] = true
				continue
			}
			inputs := n.Inputs()
			touchesShared := slices.ContainsFunc(inputs, isCommon)
			if changed || !usesOnlyCommon(n) || n.InPlace() && (read || isInput[inputs[0]]) {
				common[n.Name] = false
			}
			if !common[n.Name] && touchesShared {
				changed, read = changed || n.InPlace(), true
			}
		}
	}
	for _, n := range candidates[0].Nodes {
		common[n.Name] = common[n.Name] && usesOnlyCommon(n)
	}
	return common
}

func isDeterministic(n *graph.Node) bool {
	name := n.Target[strings.LastIndexByte(n.Target, '.')+1:]
	hasWeights := strings.HasPrefix(name, "Conv") || strings.HasSuffix(name, "Norm") ||
		slices.Contains([]string{"Linear", "Embedding", "PReLU"}, name)
	switch {
	case n.Kind == graph.Module && n.Frozen:
		return !strings.HasPrefix(name, "FractionalMaxPool")
	case n.Kind == graph.Tensor:
		return n.Untrained
	case n.Kind == graph.Module && !n.Untrained && hasWeights:
		return false
	}
	return slices.Contains(deterministic, name)
}
