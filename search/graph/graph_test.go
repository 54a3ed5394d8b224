package graph_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/search/graph"
)

// space is a convolution whose kernel is a choice, perhaps a ReLU, and a sum with the input.
const space = `{"v": 1, "tests": [{"lookup": {"labels": ["act"],
	"rows": [{"options": [1], "value": {"python": "True"}}], "else": {"python": "False"}}}], "nodes": [
	{"name": "x", "kind": "input"},
	{"name": "conv", "kind": "module", "target": "torch.nn.Conv2d", "attribute": "conv", "label": "body",
		"args": [{"node": "x"}],
	 "settings": [{"value": {"python": "4"}}, {"value": {"python": "4"}},
		{"value": {"lookup": {"labels": ["kernel"]}}}]},
	{"name": "relu", "kind": "function", "target": "torch.relu", "args": [{"node": "conv"}], "when": [0]},
	{"name": "both", "kind": "gather", "target": "mean", "args": [{"node": "x"}, {"python": "None"},
	 {"lookup": {"labels": ["act"], "rows": [{"options": [0], "value": {"node": "conv"}},
		{"options": [1], "value": {"node": "relu"}}]}}]},
	{"name": "output", "kind": "output", "args": [{"node": "both"}]}]}`

func candidate(text string, act, kernel int) *graph.Graph {
	g, err := graph.Parse([]byte(text))
	if err == nil {
		g, err = g.Decide(graph.Choices{"act": act, "kernel": kernel})
	}
	if err != nil {
		panic(err)
	}
	return g
}

func last(_ string, candidates []string) int { return len(candidates) - 1 }

func Example() {
	g := candidate(space, 1, 1)
	history, _ := graph.Apply(g, last, graph.Mutator{Name: "regularise", Mutate: func(d *graph.Draft) error {
		if d.Choose("norm", "none", "batch") == "batch" {
			d.InsertAfter(d.Labelled("body")[0], graph.Layer("BatchNorm2d", 4))
		}
		return nil
	}})
	fmt.Println(history[0].Edits[0])
	fmt.Print(strings.ReplaceAll(g.Source(), "\n\n\n", "\n\n"))
	// Output:
	// inserted nn.BatchNorm2d(4) after conv
	// import torch
	// from torch import nn
	//
	//
	// class Model(nn.Module):
	//     def __init__(self):
	//         super().__init__()
	//         self.conv = nn.Conv2d(4, 4, 1)
	//         self.new_batchnorm2d1 = nn.BatchNorm2d(4)
	//
	//     def forward(self, x):
	//         conv = self.conv(x)
	//         new_batchnorm2d1 = self.new_batchnorm2d1(conv)
	//         relu = torch.relu(new_batchnorm2d1)
	//         both__1 = x + relu
	//         both = both__1 / 2
	//         return both
}

func mutated(t *testing.T, act int, edit func(d *graph.Draft, node func(string) *graph.Node)) (*graph.Graph, error) {
	t.Helper()
	g := candidate(space, act, 1)
	_, err := graph.Apply(g, last, graph.Mutator{Name: "m", Mutate: func(d *graph.Draft) error {
		edit(d, func(label string) *graph.Node { return append(d.Labelled(label), nil)[0] })
		return nil
	}})
	return g, err
}

func TestTheHashGoesByStructureAndWeights(t *testing.T) {
	type find = func(string) *graph.Node
	plain, seen := candidate(space, 0, 1).Hash(), map[string]string{}
	for name, c := range map[string]struct {
		same bool
		edit func(*graph.Draft, find)
	}{
		"removed":     {true, func(d *graph.Draft, node find) { d.Remove(node("relu")) }},
		"an identity": {true, func(d *graph.Draft, node find) { d.Replace(node("relu"), graph.Layer("Identity")) }},
		"left unused": {
			true, func(d *graph.Draft, node find) { d.Rewire(node("both__1"), node("relu"), node("body")) },
		},
		"drawn anew": {false, func(d *graph.Draft, node find) {
			d.Remove(node("relu"))
			d.Replace(node("body"), graph.Layer("Conv2d", 4, 4, 1))
		}},
		"unused weights": {false, func(d *graph.Draft, node find) {
			d.Rewire(node("both__1"), d.Replace(node("relu"), graph.Layer("Conv2d", 4, 4, 1)), node("body"))
		}},
		"an unused draw": {false, func(d *graph.Draft, node find) {
			d.Rewire(node("both__1"), d.Replace(node("relu"), graph.Layer("Dropout")), node("body"))
		}},
		"as it is": {false, func(*graph.Draft, find) {}},
		"another kernel": {
			false, func(d *graph.Draft, node find) { d.Replace(node("body"), graph.Layer("Conv2d", 4, 4, 3)) },
		},
		"a second": {
			false, func(d *graph.Draft, node find) { d.Replace(node("relu"), graph.Layer("Conv2d", 4, 4, 1)) },
		},
		"the same again": {false, func(d *graph.Draft, node find) {
			d.Replace(node("relu"), graph.Layer("Conv2d", 4, 4, 1)).Attribute = "conv"
		}},
		"in place": {false, func(d *graph.Draft, node find) {
			d.Replace(node("relu"), graph.Call("torch.relu_"))
			d.Rewire(node("both__1"), d.OfType("relu_")[0], node("body"))
		}},
	} {
		g, err := mutated(t, 1, c.edit)
		again, unread := graph.Parse(g.JSON())
		if err != nil || unread != nil || again.Hash() != g.Hash() || (g.Hash() == plain) != c.same ||
			!c.same && seen[g.Hash()] != "" {
			t.Errorf("%s: %v, %v, like %q:\n%s", name, err, unread, seen[g.Hash()], g.Source())
		}
		seen[g.Hash()] = name
	}
}

func TestTheOrderOfIndependentStepsCountsIfTheyDraw(t *testing.T) {
	hash := func(function, first, second string) string {
		x := &graph.Node{Name: "x", Kind: graph.Input}
		a, b := graph.Call(function, x), graph.Call(function, x)
		a.Name, b.Name = first, second
		output := &graph.Node{
			Name: "output", Kind: graph.Output, Args: []graph.Value{
				{Group: "tuple", Items: []graph.Value{{Node: "left"}, {Node: "right"}}},
			},
		}
		return (&graph.Graph{Nodes: []*graph.Node{x, a, b, output}}).Hash()
	}
	for function, same := range map[string]bool{"torch.relu": true, "torch.nn.functional.dropout": false} {
		if (hash(function, "left", "right") == hash(function, "right", "left")) != same {
			t.Errorf("%s: want the same hash to be %t", function, same)
		}
	}
}

func TestMisusesAreNamed(t *testing.T) {
	type find = func(string) *graph.Node
	for want, edit := range map[string]func(*graph.Draft, find){
		`no node is labelled "bodi"; did you mean "body"?`: func(d *graph.Draft, node find) { d.Remove(node("bodi")) },
		"would depend on itself": func(d *graph.Draft, node find) {
			d.Rewire(node("body"), node("x"), node("both"))
		},
		"conv does not use both": func(d *graph.Draft, node find) { d.Rewire(node("body"), node("both"), node("x")) },
		"must stay":              func(d *graph.Draft, node find) { d.Remove(node("output")) },
		"is not PyTorch's":       func(d *graph.Draft, node find) { d.InsertAfter(node("x"), graph.Call("os.system")) },
		"no well-formed module": func(d *graph.Draft, node find) {
			d.InsertAfter(node("x"), graph.Layer("ReLU", graph.Setting{Name: "a)", Value: graph.Constant(1)}))
		},
	} {
		if _, err := mutated(t, 0, edit); err == nil || !strings.Contains(err.Error(), want) ||
			errors.Is(err, graph.ErrInvalid) != strings.Contains(want, "itself") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for want, text := range map[string]string{
		`uses "later"`: strings.Replace(space, `{"node": "conv"}`, `{"node": "later"}`, 1),
		"is taken":     strings.Replace(space, `"name": "relu"`, `"name": "conv"`, 1),
		"newer Corral": strings.Replace(space, `"v": 1`, `"v": 2`, 1),
	} {
		if _, err := graph.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	if got := graph.Constant([]any{
		"a\"\n)", 1.0, -2, true, nil, []int{1},
	}).String(); got != `("a\"\n)", 1.0, -2, True, None, (1,))` {
		t.Error(got)
	}
}

// BenchmarkCandidate builds and hashes a candidate of 200 nodes, from a space of 100 choices among three.
func BenchmarkCandidate(b *testing.B) {
	g, choices := &graph.Graph{Nodes: []*graph.Node{{Name: "x", Kind: graph.Input}}}, graph.Choices{}
	for layer := range 100 {
		label, input := fmt.Sprint("layer", layer), graph.Constant(g.Nodes[len(g.Nodes)-1])
		pick := &graph.Lookup{Labels: []string{label}}
		for option := range 3 {
			conv := graph.Layer("Conv2d", 64, 64, 2*option+1, graph.Setting{
				Name: "padding", Value: graph.Constant(option),
			})
			conv.Name, conv.Args, conv.When = fmt.Sprint(label, "_", option), []graph.Value{input}, []int{len(g.Tests)}
			add := graph.Call("operator.add", conv, input)
			conv.Attribute, add.Name, add.When = conv.Name, conv.Name+"_add", conv.When
			test := graph.Lookup{
				Labels: pick.Labels, Rows: []graph.Row{{Options: []int{option}, Value: graph.Constant(true)}},
				Else: new(graph.Constant(false)),
			}
			g.Nodes, g.Tests = append(g.Nodes, conv, add), append(g.Tests, graph.Value{Lookup: &test})
			pick.Rows = append(pick.Rows, graph.Row{Options: []int{option}, Value: graph.Constant(add)})
		}
		g.Nodes, choices[label] = append(g.Nodes, &graph.Node{
			Name: label, Kind: graph.Gather, Target: "sum", Args: []graph.Value{{Lookup: pick}},
		}), layer%3
	}
	g.Nodes = append(g.Nodes, &graph.Node{Name: "output", Kind: graph.Output, Args: []graph.Value{{Node: "layer99"}}})
	for b.Loop() {
		own, err := g.Decide(choices)
		if err != nil || len(own.Nodes) != 202 || own.Hash() == "" {
			b.Fatal(err)
		}
	}
}
