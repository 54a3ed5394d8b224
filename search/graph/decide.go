package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Choices give each label that is in use the index of its option, or for a range its number.
type Choices map[string]any

// Decide returns a candidate's graph, which has no choices, and shares nothing with g that an edit could change.
func (g *Graph) Decide(choices Choices) (*Graph, error) {
	d := &decider{
		from: g, choices: choices, aliases: map[string]Value{}, results: make([]string, len(g.Tests)),
		nodes: make([]*Node, 0, len(g.Nodes)),
	}
	for _, n := range g.Nodes {
		if slices.ContainsFunc(n.When, d.fails) {
			continue
		}
		own := n.mapped(d.resolve)
		own.When = nil
		switch {
		case d.err != nil:
			return nil, d.err
		case own.Kind == Gather:
			d.gather(own)
		default:
			d.nodes = append(d.nodes, own)
		}
	}
	candidate := &Graph{Nodes: d.nodes}
	return candidate, cmp.Or(d.err, candidate.Validate()) // it may use a node that the choices have dropped
}

type decider struct {
	from    *Graph
	choices Choices
	nodes   []*Node
	aliases map[string]Value
	results []string
	err     error
}

func (d *decider) fails(test int) bool {
	if d.results[test] == "" {
		d.results[test] = d.resolve(d.from.Tests[test]).Python
	}
	return d.results[test] != "True"
}

func (d *decider) resolve(v Value) Value {
	return v.withLeaves(func(leaf Value) Value {
		if leaf.Lookup != nil {
			return d.lookUp(leaf.Lookup)
		}
		if alias, known := d.aliases[leaf.Node]; known {
			return alias
		}
		return leaf
	})
}

func (d *decider) lookUp(l *Lookup) Value {
	options := make([]int, len(l.Labels))
	for i, label := range l.Labels {
		choice, made := d.choices[label]
		if !made {
			d.err = fmt.Errorf("the choices have no value for %q", label)
			return none
		}
		if l.Rows == nil {
			return Constant(choice)
		}
		options[i], _ = choice.(int)
	}
	if place := slices.IndexFunc(l.Rows, func(row Row) bool { return slices.Equal(row.Options, options) }); place >= 0 {
		return d.resolve(l.Rows[place].Value)
	}
	if l.Else != nil {
		return d.resolve(*l.Else)
	}
	d.err = fmt.Errorf("the graph has nothing for the options %v of %v", options, l.Labels)
	return none
}

// gather replaces a Gather with plain nodes, or with none.
func (d *decider) gather(n *Node) {
	parts := slices.DeleteFunc(n.Args, func(v Value) bool { return v.Python == none.Python })
	call := func(suffix, function string, args ...Value) Value {
		d.nodes = append(d.nodes, &Node{
			Name: n.Name + suffix, Kind: Function, Target: function, Label: n.Label, Args: args,
		})
		return Value{Node: n.Name + suffix}
	}
	result := none
	switch {
	case n.Target == "none":
		result = Value{Group: "list", Items: parts}
	case len(parts) == 1:
		result = parts[0]
	case len(parts) == 0:
	case n.Target == "concat":
		result = call("", "torch.cat", Value{Group: "list", Items: parts}, n.Keywords["dim"])
	default:
		result = parts[0]
		for i, part := range parts[1:] {
			result = call("__"+strconv.Itoa(i+1), "operator.add", result, part)
		}
		if n.Target == "mean" {
			result = call("", "operator.truediv", result, Constant(len(parts)))
		}
	}
	d.aliases[n.Name] = result
}
