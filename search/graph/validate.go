package graph

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// reserved are the names that the source needs for itself, and Python's keywords.
var reserved = strings.Fields(`self torch nn F math operator super slice float getattr Model False None True and as
	assert async await break class continue def del elif else except finally for from global if import in is lambda
	nonlocal not or pass raise return try while with yield`)

func isIdentifier(name string) bool {
	isForbidden := func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return name != "" && !unicode.IsDigit(rune(name[0])) && !strings.ContainsFunc(name, isForbidden)
}

// Validate fails unless the graph could be written as source, once its choices are made.
func (g *Graph) Validate() error {
	if len(g.Nodes) == 0 || slices.Contains(g.Nodes, nil) || g.Nodes[len(g.Nodes)-1].Kind != Output {
		return errors.New("a graph's last node must be its output")
	}
	defined := make(map[string]bool, len(g.Nodes))
	for i, n := range g.Nodes {
		err := g.check(n, defined)
		if n.Kind == Output && i < len(g.Nodes)-1 || n.Kind == Input && i > 0 && g.Nodes[i-1].Kind != Input {
			err = errors.New("the inputs must come first, and the output last")
		}
		if err != nil {
			return fmt.Errorf("node %q: %w", n.Name, err)
		}
		defined[n.Name] = true
	}
	return nil
}

func (g *Graph) check(n *Node, defined map[string]bool) (err error) {
	n.eachValue(func(v Value) {
		switch {
		case v.Node != "" && !defined[v.Node]:
			err = fmt.Errorf("it uses %q, which does not come before it", v.Node)
		case v.Node == "" && v.Python == "" && v.Lookup == nil &&
			!slices.Contains([]string{"list", "tuple", "slice", "dict"}, v.Group):
			err = errors.New("it has an empty value")
		case strings.ContainsAny(v.Python, "\r\n"):
			err = errors.New("it has a constant of several lines")
		}
	})
	var formed bool
	switch root, _, _ := strings.Cut(n.Target, "."); n.Kind {
	case Input:
		formed = len(n.Args) <= 1
	case Output:
		formed = len(n.Args) == 1
	case Module, Function:
		if !slices.Contains([]string{"torch", "torchvision", "operator", "math", "builtins"}, root) {
			return fmt.Errorf("%q is not PyTorch's, so the source would not stand alone", n.Target)
		}
		isDotted := !slices.ContainsFunc(strings.Split(n.Target, "."), func(s string) bool { return !isIdentifier(s) })
		formed = isDotted && (n.Kind == Function || isIdentifier(n.Attribute))
	case Method:
		formed = isIdentifier(n.Target) && len(n.Args) > 0
	case Tensor:
		formed = (n.Target == "parameter" || n.Target == "buffer") && len(n.Args) == 1 && isIdentifier(n.Attribute)
	case Gather:
		formed = slices.Contains([]string{"sum", "mean", "none", "concat"}, n.Target)
	}
	switch {
	case !isIdentifier(n.Name) || slices.Contains(reserved, n.Name) || defined[n.Name]:
		return errors.New("its name is no identifier, or is taken")
	case !formed || slices.ContainsFunc(n.When, func(test int) bool { return test < 0 || test >= len(g.Tests) }),
		strings.ContainsAny(strings.Join(n.Setup, ""), "\r\n"),
		n.Member != "" && !isIdentifier(strings.ReplaceAll(n.Member, ".", "")),
		slices.ContainsFunc(n.keywordNames(), func(name string) bool { return !isIdentifier(name) }),
		slices.ContainsFunc(n.Settings, func(s Setting) bool { return s.Name != "" && !isIdentifier(s.Name) }):
		return fmt.Errorf("it is no well-formed %s", n.Kind)
	}
	return err
}
