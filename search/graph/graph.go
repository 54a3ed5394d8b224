// Package graph is a PyTorch model as data: its JSON form, its checks, its hash, edits to it, and its source.
//
// A graph that Python has captured still holds its choices. Decide makes the graph of one candidate from it.
package graph

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/versions"
)

// version is that of the JSON form. It rises when an older reader would misread a graph.
const version = 1

// A Graph has its nodes in the order in which they run: the inputs first, and the output last.
type Graph struct {
	Nodes []*Node `json:"nodes"`
	// Tests are what the nodes' When refer to. Each is True or False once the choices are made.
	Tests []Value `json:"tests,omitempty"`
}

// A Kind says what a node does.
type Kind string

// The kinds.
const (
	Input    Kind = "input"    // an argument of forward, with any default as its one Arg
	Output   Kind = "output"   // returns its one Arg
	Module   Kind = "module"   // calls a module of the class Target, made with Settings
	Function Kind = "function" // calls Target, such as "torch.cat" or "operator.add"
	Method   Kind = "method"   // calls its first Arg's method Target
	Tensor   Kind = "tensor"   // a "parameter" or a "buffer", as Target says, whose one Arg makes it
	// Gather is only in a graph that has choices. It reduces those of its Args that are not None, as
	// Target says: "sum", "mean", "none", or "concat" along the keyword dim.
	Gather Kind = "gather"
)

// A Node is one step of the forward pass.
type Node struct {
	Name   string `json:"name"`
	Kind   Kind   `json:"kind"`
	Target string `json:"target,omitempty"`
	// Label is the label of the choice or placeholder that the node comes from, or else its module's path.
	Label    string           `json:"label,omitempty"`
	Args     []Value          `json:"args,omitempty"`
	Keywords map[string]Value `json:"keywords,omitempty"`

	// Attribute names the attribute that holds its module or tensor. Nodes with the same one share their weights.
	Attribute string    `json:"attribute,omitempty"`
	Settings  []Setting `json:"settings,omitempty"`
	// Setup has statements that initialise its module, in which {} stands for the module.
	Setup []string `json:"setup,omitempty"`
	// Member, such as "weight", makes the node read that tensor of its module instead of calling the module.
	Member string `json:"member,omitempty"`
	// Untrained says that its weights take no gradient, and Frozen that it also stays in evaluation mode.
	Untrained bool `json:"untrained,omitempty"`
	Frozen    bool `json:"frozen,omitempty"`
	// Weights identifies the initial weights. Modules or tensors that are made alike have the same value only if they
	// start with the same numbers.
	Weights string `json:"weights,omitempty"`

	// When lists the Tests that must all hold for a candidate to have the node.
	When []int `json:"when,omitempty"`
}

// A Setting is an argument of a module's constructor. One with no name goes by position.
type Setting struct {
	Name  string `json:"name,omitempty"`
	Value Value  `json:"value"`
}

// Parse reads and checks a graph's JSON form.
func Parse(data []byte) (*Graph, error) {
	g := new(Graph)
	if err := versions.Decode("the graph", data, version, g); versions.IsNewer(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("the graph is damaged: %w", err)
	}
	return g, g.Validate()
}

// JSON returns what Parse reads.
func (g *Graph) JSON() []byte {
	data, _ := json.Marshal(struct { // it holds only text and numbers
		Version int `json:"v"`
		*Graph
	}{version, g})
	return data
}

// Inputs returns the names of the nodes that n uses, as often as it does.
func (n *Node) Inputs() (names []string) {
	n.eachValue(func(v Value) {
		if v.Node != "" {
			names = append(names, v.Node)
		}
	})
	return names
}

func (n *Node) eachValue(visit func(Value)) {
	for _, v := range n.Args {
		v.each(visit)
	}
	for _, name := range n.keywordNames() {
		n.Keywords[name].each(visit)
	}
	for _, s := range n.Settings {
		s.Value.each(visit)
	}
}

func (n *Node) keywordNames() []string {
	if len(n.Keywords) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(n.Keywords))
}

// mapped returns a copy of n with each of its values changed.
func (n *Node) mapped(change func(Value) Value) *Node {
	own := *n
	own.Args, own.Keywords, own.Settings = slices.Clone(n.Args), maps.Clone(n.Keywords), slices.Clone(n.Settings)
	for i, v := range own.Args {
		own.Args[i] = change(v)
	}
	for name, v := range own.Keywords {
		own.Keywords[name] = change(v)
	}
	for i, s := range own.Settings {
		own.Settings[i].Value = change(s.Value)
	}
	return &own
}

// InPlace reports whether the node changes one of its inputs.
func (n *Node) InPlace() bool {
	name := n.Target[strings.LastIndexByte(n.Target, '.')+1:]
	if n.Kind == Method || n.Kind == Function {
		if strings.HasPrefix(n.Target, "operator.") {
			return inPlaceOperators[name] != "" || name == "setitem"
		}
		if _, out := n.Keywords["out"]; out || strings.HasSuffix(name, "_") {
			return true
		}
	}
	isInPlace := func(s Setting) bool { return s.Name == "inplace" && s.Value.Python == "True" }
	return n.Keywords["inplace"].Python == "True" || slices.ContainsFunc(n.Settings, isInPlace)
}
