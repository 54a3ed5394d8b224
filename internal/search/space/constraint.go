package space

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/text/suggest"
)

// Constrain adds a constraint such as "width % heads == 0". It counts as met wherever a parameter that it names is not
// in use. That is decided separately for each part that it joins with "and".
func (s *Space) Constrain(expression string) error {
	failed := func(err error) error {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("the constraint %q: %s", expression, first)
	}
	// expr would take // for a comment, and reads the others differently from Python.
	bare := regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`).ReplaceAllString(expression, `""`)
	for _, trap := range [][2]string{
		{`//|/\*`, "write floor(a / b) for a // b"}, {`\bin\s*\(`, "write a list in brackets, as in x in [1, 2]"},
		{`\bnot\s+[\w.]+\s*([<>=!]|in\b)`, "write not (a > b), with the brackets"},
	} {
		if regexp.MustCompile(trap[0]).MatchString(bare) {
			return failed(errors.New(trap[1]))
		}
	}
	var mentioned pathCollector
	options := []expr.Option{expr.AsBool(), expr.Patch(&mentioned)}
	for _, m := range s.top {
		if strings.Contains(expression, m.name) {
			options = append(options, expr.DisableBuiltin(m.name)) // a parameter may be called max or type
		}
	}
	program, err := expr.Compile(expression, options...)
	if err != nil {
		return failed(err)
	}
	if s.known == nil {
		s.known = s.paths(s.top, "")
	}
	for _, path := range mentioned {
		// What lies within a choice's plain options is not listed.
		if _, listed := slices.BinarySearch(s.known, path); !listed && !s.withinValue(path) {
			for _, name := range namesOf(s.top) {
				if !regexp.MustCompile(`^\w+$`).MatchString(name) && strings.Contains(expression, name) {
					return failed(fmt.Errorf("write $env[%q] for that parameter", name))
				}
			}
			return failed(fmt.Errorf("the space has no parameter %q; %s", path, suggest.Hint(path, s.known)))
		}
	}
	name, parts := strconv.Quote(expression), &Space{Dims: s.Dims, top: s.top, known: s.known}
	if tree, err := parser.Parse(expression); err == nil && len(conjuncts(tree.Node)) > 1 {
		for _, part := range conjuncts(tree.Node) {
			if err := parts.Constrain(part.String()); err != nil {
				return err
			}
		}
	}
	s.Require(func(params string) (string, error) {
		for _, path := range mentioned {
			if !gjson.Get(params, path).Exists() {
				return parts.Unmet(params)
			}
		}
		switch met, err := expr.Run(program, typed(gjson.Parse(params))); {
		case err != nil:
			return "", fmt.Errorf("%w, at %s", failed(err), params)
		case met != true:
			return name, nil
		}
		return "", nil
	})
	return nil
}

// conjuncts returns what an expression joins with "and".
func conjuncts(node ast.Node) []ast.Node {
	if both, is := node.(*ast.BinaryNode); is && (both.Operator == "and" || both.Operator == "&&") {
		return append(conjuncts(both.Left), conjuncts(both.Right)...)
	}
	return []ast.Node{node}
}

// A pathCollector collects the paths that an expression reads. It also translates Python's constants.
type pathCollector []string

func (m *pathCollector) Visit(node *ast.Node) {
	switch path := pathOf(*node); path {
	case "":
	case "True", "False":
		ast.Patch(node, &ast.BoolNode{Value: path == "True"})
	case "None":
		ast.Patch(node, &ast.NilNode{})
	default:
		*m = append(*m, path)
	}
}

func pathOf(node ast.Node) string {
	switch node := node.(type) {
	case *ast.IdentifierNode:
		if node.Value != "$env" {
			return gjson.Escape(node.Value)
		}
	case *ast.MemberNode:
		if key, named := node.Property.(*ast.StringNode); named && node.Node.String() == "$env" {
			return gjson.Escape(key.Value)
		} else if above := pathOf(node.Node); named && above != "" {
			return above + "." + gjson.Escape(key.Value)
		}
	}
	return ""
}

func (s *Space) paths(fields []field, prefix string) (paths []string) {
	for _, m := range fields {
		path := prefix + gjson.Escape(m.name)
		paths = append(paths, path)
		if m.fixed == "" {
			for _, option := range s.Dims[m.dim].Options {
				paths = append(paths, s.paths(option.fields, path+".")...)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

func (s *Space) withinValue(path string) bool {
	return slices.ContainsFunc(s.Dims, func(d Dim) bool {
		rest, within := strings.CutPrefix(path, d.Name+".")
		return within && slices.ContainsFunc(d.Options, func(o Option) bool { return gjson.Get(o.JSON, rest).Exists() })
	})
}

// typed keeps whole numbers apart from floats, since only they have a remainder.
func typed(value gjson.Result) any {
	switch {
	case value.IsObject():
		fields := map[string]any{}
		for key, inner := range value.ForEach {
			fields[key.Str] = typed(inner)
		}
		return fields
	case value.IsArray():
		items := []any{}
		for _, inner := range value.ForEach {
			items = append(items, typed(inner))
		}
		return items
	case value.Type == gjson.Number && isWhole(value.Num):
		return int(value.Num)
	}
	return value.Value()
}
