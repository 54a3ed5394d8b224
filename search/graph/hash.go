package graph

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
)

// Hash is equal for candidates that are the same network. It goes by what the output depends on, and not by
// names, identities or the order of independent steps. Operands that are swapped count as another network.
func (g *Graph) Hash() string {
	h := &hasher{nodes: make(map[string]*Node, len(g.Nodes)), numbers: make(map[string]int, len(g.Nodes)), attributes: map[string]int{}, text: make([]byte, 0, 64*len(g.Nodes))}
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
	sum := sha256.Sum256(h.text)
	return hex.EncodeToString(sum[:12])
}

// A hasher spells each node out where it is first reached, and numbers it.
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

func (h *hasher) node(n *Node) {
	if _, known := h.attributes[n.Attribute]; !known {
		h.attributes[n.Attribute] = len(h.attributes)
	}
	h.write("<", string(n.Kind), n.Target, n.Member, n.Weights, strconv.FormatBool(n.Untrained), strconv.FormatBool(n.Frozen), strconv.Itoa(h.attributes[n.Attribute]))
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
