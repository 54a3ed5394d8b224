package search_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/search/graph"
)

func TestAGoMutatorEditsAPythonSpace(t *testing.T) {
	t.Parallel()
	must(0, os.WriteFile("tiny.py", []byte(`
import torch
from corral import nas

def space():
    return nas.LayerChoice({"tanh": torch.nn.Tanh(), "skip": torch.nn.Identity()}, label="op")

def evaluate(make_model):
    return make_model()(torch.tensor(0.0))
`), 0o600))(t)
	objective, space, err := search.Network(t.Context(), "tiny:space", "tiny:evaluate")
	must(0, err)(t)
	shift := graph.Mutator{Name: "shift", Mutate: func(d *graph.Draft) error {
		if len(d.OfType("Tanh")) == 0 { // so the decision depends on a choice
			d.InsertAfter(d.Labelled("op")[0], graph.Call("torch.add", len(d.Choose("by", "a", "bb"))))
		}
		return nil
	}}
	config := quiet(search.Config{Engine: "cgo", Objective: objective, Mode: "max", Mutators: []graph.Mutator{shift}})
	e := must(search.Run(t.Context(), search.Options{Config: config, Space: space}))(t)
	trained := slices.DeleteFunc(e.Ranked(), func(m search.Model) bool { return m.Twin != nil })
	expect(t, trained, "trained[2] trained[1] trained[0]")
	if len(e.Trials) != 4 || !strings.Contains(trained[0].Note, "a plain function") {
		t.Errorf("got %+v", e.Trials)
	}
	source := must(e.Objective.Source(e.Best().Params, shift))(t)
	if history := fmt.Sprint(e.Best().Mutations); !strings.Contains(source, "torch.add(skip, 2)") ||
		history != "[{shift [{by bb}] [inserted torch.add after skip]}]" {
		t.Error(source, history)
	}
}
