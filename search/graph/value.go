package graph

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A Value is an argument. One of its fields is set, or Group with Items.
type Value struct {
	// Node names the node whose result it is.
	Node string `json:"node,omitempty"`
	// Python is a constant's source, or "self.training".
	Python string `json:"python,omitempty"`
	// Group is "list", "tuple", "slice", or "dict", whose Items are keys and values in turn.
	Group string  `json:"group,omitempty"`
	Items []Value `json:"items,omitempty"`
	// Lookup is only in a graph that has choices.
	Lookup *Lookup `json:"lookup,omitempty"`
}

// A Lookup is a value that depends on choices. With no rows, it is the number chosen for its one label.
type Lookup struct {
	Labels []string `json:"labels"`
	Rows   []Row    `json:"rows,omitempty"`
	Else   *Value   `json:"else,omitempty"`
}

// A Row is a Lookup's value where each label has the option at that index.
type Row struct {
	Options []int `json:"options"`
	Value   Value `json:"value"`
}

var none = Value{Python: "None"}

// Constant returns nil, a boolean, a number or text as a value, or a slice of those as a tuple. A *Node stands for its
// result.
func Constant(value any) Value {
	switch v := reflect.ValueOf(value); {
	case value == nil:
		return none
	case v.Type() == reflect.TypeFor[Value]():
		return value.(Value)
	case v.Type() == reflect.TypeFor[*Node]():
		return Value{Node: value.(*Node).Name}
	case v.Kind() == reflect.Bool:
		return Value{Python: map[bool]string{true: "True", false: "False"}[v.Bool()]}
	case v.CanInt() || v.CanUint():
		return Value{Python: fmt.Sprintf("%d", value)}
	case v.CanFloat() && (math.IsInf(v.Float(), 0) || math.IsNaN(v.Float())):
		return Value{Python: fmt.Sprintf("float(%q)", fmt.Sprint(v.Float()))}
	case v.CanFloat():
		text := strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits())
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return Value{Python: text}
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		tuple := Value{Group: "tuple"}
		for i := range v.Len() {
			tuple.Items = append(tuple.Items, Constant(v.Index(i).Interface()))
		}
		return tuple
	}
	return Value{Python: strconv.Quote(fmt.Sprint(value))} // Python has Go's escapes
}

// each visits v and all within it.
func (v Value) each(visit func(Value)) {
	visit(v)
	for _, item := range v.Items {
		item.each(visit)
	}
	if v.Lookup != nil {
		for _, row := range v.Lookup.Rows {
			row.Value.each(visit)
		}
		if v.Lookup.Else != nil {
			v.Lookup.Else.each(visit)
		}
	}
}

// withLeaves returns v with change applied to each value that is not a group.
func (v Value) withLeaves(change func(Value) Value) Value {
	if v.Group == "" {
		return change(v)
	}
	v.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = item.withLeaves(change)
	}
	return v
}

// String returns its Python source.
func (v Value) String() string {
	items := make([]string, len(v.Items))
	for i, item := range v.Items {
		items[i] = item.String()
	}
	switch list := strings.Join(items, ", "); v.Group {
	case "list":
		return "[" + list + "]"
	case "tuple":
		if len(items) == 1 {
			list += ","
		}
		return "(" + list + ")"
	case "slice":
		return "slice(" + list + ")"
	case "dict":
		var entries []string
		for pair := range slices.Chunk(items, 2) {
			entries = append(entries, strings.Join(pair, ": "))
		}
		return "{" + strings.Join(entries, ", ") + "}"
	}
	return v.Node + v.Python
}
