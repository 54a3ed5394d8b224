package graph

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Hash is equal for candidates that are the same network with the same weights. It covers what the output depends on,
// and any other step that has weights or draws random numbers. Names, identity layers and the order of other
// independent steps do not count. Swapped operands do.
func (g *Graph) Hash() string {
	h := &hasher{
		nodes: make(map[string]*Node, len(g.Nodes)), numbers: make(map[string]int, len(g.Nodes)),
		attributes: map[string]int{}, text: make([]byte, 0, 64*len(g.Nodes)),
	}
	inPlace := false
	for _, n := range g.Nodes {
		h.nodes[n.Name], inPlace = n, inPlace || n.InPlace()
	}
	for _, n := range g.Nodes {
		// Where a step changes its input, the order does matter.
		if n.Kind == Input || n.Kind == Output || inPlace && !n.isIdentity() {
			h.value(Value{Node: n.Name})
		}
	}
	var draws []int
	for _, n := range g.Nodes {
		random := n.isRandom()
		if _, reached := h.numbers[n.Name]; !reached && (n.Weights != "" || random) {
			h.value(Value{Node: n.Name})
		}
		if random {
			draws = append(draws, -h.numbers[n.Name])
		}
	}
	// Random steps draw from one stream, so their order counts. A chain, which is numbered from its end, needs no note.
	if !slices.IsSorted(draws) {
		h.write(fmt.Sprint(draws))
	}
	sum := sha256.Sum256(h.text)
	return hex.EncodeToString(sum[:12])
}

// A hasher writes each node out where it is first reached, and refers to it by number after that.
type hasher struct {
	nodes               map[string]*Node
	numbers, attributes map[string]int
	text                []byte
}

func (h *hasher) write(words ...string) {
	for _, word := range words {
		h.text = append(append(h.text, word...), 0)
	}
}

func (h *hasher) value(v Value) {
	n := h.nodes[v.Node]
	if n == nil {
		h.write("(", v.Python, v.Group)
		for _, item := range v.Items {
			h.value(item)
		}
		h.write(")")
		return
	}
	if number, reached := h.numbers[n.Name]; reached {
		h.write("#", strconv.Itoa(number))
	} else if n.isIdentity() {
		h.value(n.Args[0])
	} else {
		h.numbers[n.Name] = len(h.numbers)
		h.node(n)
	}
}

func (n *Node) isIdentity() bool { return n.Target == "torch.nn.Identity" && len(n.Args) == 1 }

// isRandom reports whether the node may draw random numbers, as attention and recurrent layers do for their dropout.
func (n *Node) isRandom() bool {
	return n.mentions("dropout", "rand", "bernoulli", "multinomial", "normal_", "torch.normal", "uniform_",
		"exponential_", "poisson", "rrelu", "gumbel", "stochastic", "fractional", "attention", "transformer",
		"nn.rnn", "nn.lstm", "nn.gru")
}

// drawsWeights reports whether a layer of the node's class starts with random weights.
func (n *Node) drawsWeights() bool {
	return n.Kind == Module && n.mentions("conv", "linear", "embedding", "attention", "transformer", "rnn", "lstm",
		"gru", "withloss")
}

func (n *Node) mentions(words ...string) bool {
	target := strings.ToLower(n.Target)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(target, word) })
}

func (h *hasher) node(n *Node) {
	if _, known := h.attributes[n.Attribute]; !known {
		h.attributes[n.Attribute] = len(h.attributes)
	}
	h.write("<", string(n.Kind), n.Target, n.Member, n.Weights, strconv.FormatBool(n.Untrained),
		strconv.FormatBool(n.Frozen), strconv.Itoa(h.attributes[n.Attribute]))
	h.write(n.Setup...)
	for _, s := range n.Settings {
		h.write("setting", s.Name)
		h.value(s.Value)
	}
	for _, v := range n.Args {
		h.value(v)
	}
	for _, name := range n.keywordNames() {
		h.write("keyword", name)
		h.value(n.Keywords[name])
	}
	h.write(">")
}
