package graph

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
)

// A Mutator edits a candidate. It must depend on nothing but the graph and its decisions.
type Mutator struct {
	Name   string
	Mutate func(*Draft) error
}

// ErrInvalid is what a mutator returns for decisions that make no model.
var ErrInvalid = errors.New("the mutation makes no model")

// A Mutation is what one mutator did to one candidate.
type Mutation struct {
	Mutator   string     `json:"mutator"`
	Decisions []Decision `json:"decisions"`
	// Edits are sentences, such as "replaced conv with nn.MaxPool2d(3)".
	Edits []string `json:"edits"`
}

// A Decision is one that a mutator has asked for, with its answer.
type Decision struct {
	Label  string `json:"label"`
	Choice string `json:"choice"`
}

// A Chooser returns the index of one of the candidates.
type Chooser func(label string, candidates []string) int

// Apply runs mutators on a candidate's graph, which it changes, and returns what they did.
func Apply(g *Graph, choose Chooser, mutators ...Mutator) (history []Mutation, err error) {
	for _, mutator := range mutators {
		d := &Draft{graph: g, choose: choose, record: Mutation{mutator.Name, []Decision{}, []string{}}}
		err := mutator.Mutate(d)
		history = append(history, d.record)
		if err == nil {
			err = d.finish()
		}
		if err != nil {
			return history, fmt.Errorf("the mutator %s: %w", mutator.Name, err)
		}
	}
	return history, nil
}

// A Draft is a graph that a mutator is editing. When the mutator returns, the nodes are sorted and checked.
type Draft struct {
	graph  *Graph
	choose Chooser
	record Mutation
	// err is the first misuse, after which edits do nothing.
	err error
}

// Err returns the first misuse of the draft, which also fails its mutator.
func (d *Draft) Err() error { return d.err }

// Choose draws a decision from the strategy. Which candidates there are may depend on earlier decisions.
func (d *Draft) Choose(label string, candidates ...string) string {
	if len(candidates) == 0 || len(slices.Compact(slices.Sorted(slices.Values(candidates)))) < len(candidates) {
		d.fail("the decision %q needs candidates, each unlike the others", label)
		return ""
	}
	choice := candidates[d.choose(label, candidates)]
	d.record.Decisions = append(d.record.Decisions, Decision{label, choice})
	return choice
}

func (d *Draft) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// Nodes returns all the nodes.
func (d *Draft) Nodes() []*Node { return slices.Clone(d.graph.Nodes) }

// Labelled returns the nodes with that label, or else that name. Finding none is a misuse.
func (d *Draft) Labelled(label string) []*Node {
	found := slices.DeleteFunc(d.Nodes(), func(n *Node) bool { return n.Label != label })
	if len(found) == 0 {
		found = slices.DeleteFunc(d.Nodes(), func(n *Node) bool { return n.Name != label })
	}
	if len(found) == 0 {
		var labels []string
		for _, n := range d.graph.Nodes {
			labels = append(labels, n.Name, n.Label)
		}
		slices.Sort(labels)
		labels = slices.DeleteFunc(slices.Compact(labels), func(l string) bool { return l == "" })
		d.fail("no node is labelled %q; %s", label, suggest.Hint(label, labels))
	}
	return found
}

// OfType returns the nodes that call a class or a function, such as "Conv2d" or "torch.relu".
func (d *Draft) OfType(name string) []*Node {
	return slices.DeleteFunc(d.Nodes(), func(n *Node) bool {
		return n.Target != name && !strings.HasSuffix(n.Target, "."+name)
	})
}

// Layer returns a new node for a class of torch.nn. Each argument is a Setting, or a value that Constant takes.
func Layer(class string, arguments ...any) *Node {
	n := &Node{Kind: Module, Target: "torch.nn." + strings.TrimPrefix(class, "torch.nn.")}
	for _, argument := range arguments {
		setting, named := argument.(Setting)
		if !named {
			setting.Value = Constant(argument)
		}
		n.Settings = append(n.Settings, setting)
	}
	return n
}

// Call returns a new node for a function. When the node is placed, its inputs come before these arguments.
func Call(function string, arguments ...any) *Node {
	return &Node{Kind: Function, Target: function, Args: Constant(arguments).Items}
}

// begin reports whether an edit of those nodes may go ahead.
func (d *Draft) begin(nodes ...*Node) bool {
	for _, n := range nodes {
		if !slices.Contains(d.graph.Nodes, n) {
			d.fail("a node is not in the graph; has it been removed?")
		}
	}
	return d.err == nil
}

// place adds a copy of fresh after a node, with a name and weights of its own.
func (d *Draft) place(after, fresh *Node, inputs []Value) *Node {
	own := fresh.mapped(func(v Value) Value { return v })
	stem := strings.ToLower(own.Target[strings.LastIndexByte(own.Target, '.')+1:])
	taken := func(n *Node) bool { return n.Name == own.Name || n.Attribute == own.Name }
	for number := 1; number == 1 || slices.ContainsFunc(d.graph.Nodes, taken); number++ {
		own.Name = "new_" + stem + strconv.Itoa(number)
	}
	own.Args = slices.Concat(inputs, own.Args)
	if own.Kind == Module {
		own.Attribute = own.Name
	}
	if own.drawsWeights() || len(own.Setup) > 0 {
		own.Weights += own.Name // which seeds them
	}
	d.graph.Nodes = slices.Insert(d.graph.Nodes, slices.Index(d.graph.Nodes, after)+1, own)
	return own
}

// redirect makes the users take a value in place of a node's result.
func redirect(users []*Node, from *Node, to Value) {
	for _, user := range users {
		*user = *user.mapped(func(v Value) Value {
			return v.withLeaves(func(leaf Value) Value {
				if leaf.Node == from.Name {
					return to
				}
				return leaf
			})
		})
	}
}

func (d *Draft) note(format string, args ...any) {
	d.record.Edits = append(d.record.Edits, fmt.Sprintf(format, args...))
}

// String says what the node calls, as in "nn.MaxPool2d(3)".
func (n *Node) String() string {
	if n.Kind != Module {
		return n.Target
	}
	w := &writer{imports: map[string]bool{}, made: map[string]bool{}}
	w.construct(n)
	_, made, _ := strings.Cut(w.init[0], " = ")
	return made
}

// tensors returns the results that n works on. A method's other arguments are assumed to be sizes and the like.
func (n *Node) tensors() (inputs []Value) {
	values := slices.Clone(n.Args)
	for _, name := range n.keywordNames() {
		values = append(values, n.Keywords[name])
	}
	if n.Kind == Method {
		return values[:1]
	}
	return slices.DeleteFunc(values, func(v Value) bool { return len((&Node{Args: []Value{v}}).Inputs()) == 0 })
}

// Replace puts a fresh node in another's place, with the same label and inputs. It returns the placed node.
func (d *Draft) Replace(old, fresh *Node) *Node {
	if !d.begin(old) {
		return fresh
	}
	own := d.place(old, fresh, old.tensors())
	own.Label = old.Label
	d.drop(old, Value{Node: own.Name})
	d.note("replaced %s with %s", old.Name, own)
	return own
}

// InsertAfter passes a node's result through a fresh node, for all that used it. It returns the placed node.
func (d *Draft) InsertAfter(node, fresh *Node) *Node {
	if !d.begin(node) {
		return fresh
	}
	users := d.Nodes()
	usesIt := func(n *Node) bool { return slices.Contains(n.Inputs(), node.Name) }
	if node.InPlace() && !slices.ContainsFunc(users, usesIt) {
		d.fail("nothing uses the result of %s, which works in place; insert after its input, or assign its result",
			node.Name)
	}
	own := d.place(node, fresh, []Value{{Node: node.Name}})
	redirect(users, node, Value{Node: own.Name})
	d.note("inserted %s after %s", own, node.Name)
	return own
}

// Remove takes a node out. The nodes that used it get its first input.
func (d *Draft) Remove(node *Node) {
	if !d.begin(node) {
		return
	}
	if len(node.tensors()) == 0 {
		d.fail("%s has no input to stand in for it", node.Name)
		return
	}
	d.drop(node, node.tensors()[0])
	d.note("removed %s", node.Name)
}

func (d *Draft) drop(node *Node, replacement Value) {
	if node.Kind == Input || node.Kind == Output {
		d.fail("%s is the graph's %s, and must stay", node.Name, node.Kind)
	}
	d.graph.Nodes = slices.DeleteFunc(d.graph.Nodes, func(n *Node) bool { return n == node })
	redirect(d.graph.Nodes, node, replacement)
}

// Rewire replaces one of a node's inputs with another node.
func (d *Draft) Rewire(node, from, to *Node) {
	if !d.begin(node, from, to) {
		return
	}
	if !slices.Contains(node.Inputs(), from.Name) {
		d.fail("%s does not use %s", node.Name, from.Name)
		return
	}
	redirect([]*Node{node}, from, Value{Node: to.Name})
	d.note("rewired %s from %s to %s", node.Name, from.Name, to.Name)
}

// finish sorts the nodes so that each follows its inputs, and otherwise keeps their order.
func (d *Draft) finish() error {
	named, state := map[string]*Node{}, map[*Node]string{}
	for _, n := range d.graph.Nodes {
		named[n.Name] = n
	}
	var ordered []*Node
	var visit func(*Node)
	visit = func(n *Node) {
		if state[n] == "open" && d.err == nil {
			d.err = fmt.Errorf("%w: %s would depend on itself", ErrInvalid, n.Name)
		} else if n != nil && state[n] == "" {
			state[n] = "open"
			for _, name := range n.Inputs() {
				visit(named[name])
			}
			state[n], ordered = "placed", append(ordered, n)
		}
	}
	for _, inputs := range []bool{true, false} {
		for _, n := range d.graph.Nodes {
			if (n.Kind == Input) == inputs {
				visit(n)
			}
		}
	}
	d.graph.Nodes = ordered
	if d.err != nil {
		return d.err
	}
	return d.graph.Validate()
}
