package fused

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/search/graph"
)

// network reads steps such as "conv=Conv2d(x)". A capital marks a module, ! a frozen one, and ~ one that takes no
// gradient.
func network(steps string) *graph.Graph {
	g := &graph.Graph{Nodes: []*graph.Node{{Name: "x", Kind: graph.Input}}}
	for step := range strings.FieldsSeq(steps) {
		words := strings.FieldsFunc(step, func(r rune) bool { return strings.ContainsRune("=(),!~", r) })
		n := graph.Call("torch." + words[1])
		if words[1][0] < 'a' {
			n = graph.Layer(words[1])
			n.Attribute, n.Frozen, n.Untrained = words[0], strings.Contains(step, "!"), strings.ContainsAny(step, "!~")
		}
		for _, input := range words[2:] {
			n.Args = append(n.Args, graph.Value{Node: input})
		}
		n.Name, g.Nodes = words[0], append(g.Nodes, n)
	}
	g.Nodes = append(g.Nodes, &graph.Node{
		Name: "output", Kind: graph.Output, Args: []graph.Value{{Node: g.Nodes[len(g.Nodes)-1].Name}},
	})
	return g
}

func TestOnlyAFrozenAndDeterministicPrefixIsShared(t *testing.T) {
	for start, want := range map[string]string{
		"a=Conv2d!(x) b=BatchNorm2d!(a) c=relu_(b)": "x a b c",
		"a=Conv2d~(x) b=BatchNorm2d~(a) c=relu(b)":  "x a",
		"a=Conv2d~(x) b=Dropout(a) c=Conv2d~(b)":    "x a",
		"a=Conv2d~(x) b=Conv2d(a) c=add(a,x)":       "x a c",
		"a=Conv2d~(x) b=Conv2d(a) c=relu_(a)":       "x a", // b must read a before it changes
		"a=Conv2d~(x) b=dropout_(a) c=relu(a)":      "x a", // and c after
		"a=relu_(x) b=Conv2d!(a) c=relu(b)":         "",
		"a=relu(x) b=Conv2d(a) c=Conv2d!(b)":        "",
	} {
		shared, rests := Split([]*graph.Graph{network(start + " y=Linear(c)"), network(start + " z=tanh(c)")})
		var names []string
		for i := 0; shared != nil && i < len(shared.Nodes)-1; i++ {
			names = append(names, shared.Nodes[i].Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s shares %q, want %q", start, got, want)
		}
		for _, g := range append(rests, shared) {
			if g != nil && g.Validate() != nil {
				t.Errorf("%s: %v", start, g.Validate())
			}
		}
	}
}

func TestABatchIsDueWhenFullOrOld(t *testing.T) {
	q, began := Queue[int]{MaxSize: 2, Wait: time.Minute}, time.Now()
	check := func(free int, closed bool, after time.Duration, want string) {
		t.Helper()
		if batch, due := q.Take(free, closed, began.Add(after)); fmt.Sprint(batch, " ", due) != want {
			t.Errorf("got %v %v, want %s", batch, due, want)
		}
	}
	for member, pipeline := range []string{"a", "b", "", "a", "a"} {
		q.Add(member, pipeline, began)
	}
	check(1, false, 0, "[0 3] 0s")
	check(1, false, 0, "[2] 0s")
	check(1, false, time.Second, "[] 59s")
	check(1, false, time.Minute, "[1] 0s")
	q.Add(5, "a", began)
	check(2, false, 0, "[] 1m0s")
	check(2, true, 0, "[4] 0s") // the other worker gets the other
}
