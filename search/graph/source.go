package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	operators = map[string]string{
		"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
		"and_": "&", "or_": "|", "xor": "^",
		"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
	}
	inPlaceOperators = map[string]string{
		"iadd": "+=", "isub": "-=", "imul": "*=", "itruediv": "/=", "ifloordiv": "//=", "imod": "%=", "ipow": "**=",
		"iand": "&=", "ior": "|=", "ixor": "^=",
	}
)

// Source returns a Python module that needs only PyTorch, with the candidate as its class Model.
func (g *Graph) Source() string {
	w := &writer{imports: map[string]bool{"import torch": true, "from torch import nn": true}, made: map[string]bool{}}
	arguments := []string{"self"}
	for _, n := range g.Nodes {
		switch n.Kind {
		case Input:
			arguments = append(arguments, n.Name)
			if len(n.Args) > 0 {
				arguments[len(arguments)-1] += "=" + n.Args[0].String()
			}
		case Output:
			w.forward = append(w.forward, "return "+n.Args[0].String())
		default:
			w.construct(n)
			w.forward = append(w.forward, w.statements(n)...)
		}
	}
	imports := slices.SortedFunc(maps.Keys(w.imports), func(a, b string) int {
		return strings.Compare(b[:1]+a, a[:1]+b)
	})
	text := strings.Join(imports, "\n") + "\n\n\nclass Model(nn.Module):"
	method := func(signature string, lines ...string) {
		text += "\n    def " + signature + ":\n        " + strings.Join(lines, "\n        ") + "\n"
	}
	if w.frozen != nil {
		w.init = append(w.init, "self.train()")
	}
	method("__init__(self)", append([]string{"super().__init__()"}, w.init...)...)
	if w.frozen != nil {
		body := slices.Concat([]string{"super().train(mode)"}, w.frozen, []string{"return self"})
		method("train(self, mode=True)", body...)
	}
	method("forward("+strings.Join(arguments, ", ")+")", w.forward...)
	return text
}

type writer struct {
	imports, made         map[string]bool
	init, frozen, forward []string
}

// refer returns the source's name for a class or a function, and adds the import that it needs.
func (w *writer) refer(target string) string {
	if name, is := strings.CutPrefix(target, "torch.nn.functional."); is {
		w.imports["import torch.nn.functional as F"] = true
		return "F." + name
	}
	if name, is := strings.CutPrefix(target, "builtins."); is {
		return name
	}
	root, _, _ := strings.Cut(target, ".")
	w.imports["import "+root] = true
	return strings.Replace(target, "torch.nn.", "nn.", 1)
}

func (w *writer) construct(n *Node) {
	if n.Attribute == "" || w.made[n.Attribute] {
		return
	}
	w.made[n.Attribute] = true
	var made string
	switch {
	case n.Kind == Module:
		var settings []string
		for _, s := range n.Settings {
			settings = append(settings, strings.TrimPrefix(s.Name+"="+s.Value.String(), "="))
		}
		made = w.refer(n.Target) + "(" + strings.Join(settings, ", ") + ")"
	case n.Target == "parameter":
		made = "nn.Parameter(" + n.Args[0].String() + ")"
	default:
		w.init = append(w.init, fmt.Sprintf("self.register_buffer(%q, %s)", n.Attribute, n.Args[0]))
		return
	}
	if n.Untrained {
		made += ".requires_grad_(False)"
	}
	w.init = append(w.init, "self."+n.Attribute+" = "+made)
	if n.Frozen && n.Kind == Module {
		w.frozen = append(w.frozen, "self."+n.Attribute+".eval()")
	}
	for _, statement := range n.Setup {
		w.init = append(w.init, "with torch.no_grad(): "+strings.Replace(statement, "{}", "self."+n.Attribute, 1))
	}
}

func (w *writer) statements(n *Node) []string {
	operator, isOperator := strings.CutPrefix(n.Target, "operator.")
	isOperator = isOperator && len(n.Keywords) == 0
	var expression string
	switch {
	case n.Kind == Tensor:
		expression = "self." + n.Attribute
	case n.Member != "":
		expression = "self." + n.Attribute + "." + n.Member
	case n.Kind == Module:
		expression = call("self."+n.Attribute, n, n.Args)
	case n.Kind == Method:
		expression = call(operand(n.Args[0])+"."+n.Target, n, n.Args[1:])
	case isOperator && len(n.Args) == 2 && operators[operator] != "":
		expression = operand(n.Args[0]) + " " + operators[operator] + " " + operand(n.Args[1])
	case isOperator && len(n.Args) == 2 && inPlaceOperators[operator] != "":
		return []string{
			n.Name + " = " + n.Args[0].String(), n.Name + " " + inPlaceOperators[operator] + " " + n.Args[1].String(),
		}
	case isOperator && len(n.Args) == 2 && operator == "getitem":
		expression = operand(n.Args[0]) + "[" + subscript(n.Args[1]) + "]"
	case isOperator && len(n.Args) == 3 && operator == "setitem":
		return []string{operand(n.Args[0]) + "[" + subscript(n.Args[1]) + "] = " + n.Args[2].String()}
	case n.Target == "builtins.getattr" && len(n.Args) == 2 && isIdentifier(strings.Trim(n.Args[1].Python, `"'`)):
		expression = operand(n.Args[0]) + "." + strings.Trim(n.Args[1].Python, `"'`)
	default:
		expression = call(w.refer(n.Target), n, n.Args)
	}
	return []string{n.Name + " = " + expression}
}

func call(callee string, n *Node, args []Value) string {
	var words []string
	for _, v := range args {
		words = append(words, v.String())
	}
	for _, name := range n.keywordNames() {
		words = append(words, name+"="+n.Keywords[name].String())
	}
	return callee + "(" + strings.Join(words, ", ") + ")"
}

func operand(v Value) string {
	if strings.HasPrefix(v.Python, "-") {
		return "(" + v.Python + ")"
	}
	return v.String()
}

func subscript(v Value) string {
	var parts []string
	for _, item := range v.Items {
		parts = append(parts, subscript(item))
		if v.Group == "slice" && item.Python == none.Python {
			parts[len(parts)-1] = ""
		} else if item.Group == "tuple" {
			parts[len(parts)-1] = item.String()
		}
	}
	switch {
	case v.Group == "slice" && len(parts) == 3:
		return strings.TrimSuffix(strings.Join(parts, ":"), ":")
	case v.Group == "tuple" && len(parts) > 1:
		return strings.Join(parts, ", ")
	}
	return v.String()
}
