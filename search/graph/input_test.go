package graph_test

import (
	"os"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/search/graph"
)

func FuzzAGraphKeepsItsHashAndSourceWhenStored(f *testing.F) {
	proptest.Seeds(f, space, string(candidate(strings.ReplaceAll(space, "mean", "sum"), 1, 3).JSON()),
		`{"v": 1, "nodes": [null]}`,
		`{"v": 1, "nodes": [{"name": "x", "kind": "input"},
			{"name": "w", "kind": "tensor", "target": "buffer", "attribute": "w", "args": [{"python": "1"}]},
		{"name": "a", "kind": "function", "target": "operator.iadd", "args": [{"node": "x"}, {"node": "w"}]},
		{"name": "g", "kind": "function", "target": "operator.getitem",
			"args": [{"node": "a"}, {"group": "slice", "items": [{"python": "1"}]}]},
		{"name": "m", "kind": "method", "target": "view", "args": [{"node": "g"}],
			"keywords": {"size": {"group": "tuple"}}},
		{"name": "o", "kind": "output", "args": [{"group": "dict", "items": [{"python": "'a'"}, {"node": "m"}]}]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		g, err := graph.Parse([]byte(text))
		if err == nil {
			g, err = g.Decide(graph.Choices{"act": 1, "kernel": 3})
		}
		if err != nil {
			return
		}
		again, err := graph.Parse(g.JSON())
		if err != nil || again.Hash() != g.Hash() || again.Source() != g.Source() {
			t.Errorf("%s: %v", g.JSON(), err)
		}
	})
}

// The hashes are those in the journal of the search that captured the graph.
func TestARecordedGraphKeepsItsHashes(t *testing.T) {
	sample, err := os.ReadFile("testdata/captured.json")
	if err != nil {
		t.Fatal(err)
	}
	g, err := graph.Parse(sample)
	if err != nil {
		t.Fatal(err)
	}
	for option, hash := range []string{"11f071cfce885c2fc43fc6d2", "132396b92664e1b219a50b81"} {
		if one, err := g.Decide(graph.Choices{"first": option}); err != nil || one.Hash() != hash ||
			!strings.Contains(one.Source(), "self.head = nn.Linear(4, 2)") {
			t.Errorf("option %d: %+v, %v", option, one, err)
		}
	}
}
