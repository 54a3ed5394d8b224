package search

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheScoresInAResult(t *testing.T) {
	for _, c := range []struct{ mode, metrics, result, want string }{
		{"min", "", `0.5`, "[0.5]"},
		{"min", "", `{"default": 1, "loss": 2}`, "[1]"},
		{"min", "", `{"epoch": 3, "loss": 2, "name": "a"}`, "[2]"},
		{"min", "", `{"loss": 2, "accuracy": 3}`, "say which is the score"},
		{"min", "loss", `{"default": 1, "loss": 2}`, "[2]"},
		{"min", "loss", `{"default": 1}`, `lacks the metric "loss"`},
		{"min", "", `"NaN"`, "reported NaN as its score"},
		{"min", "", `"high"`, "is not a number"},
		{"min,max", "", `[1, 2]`, "[1 2]"},
		{"min,max", "", `1`, "the search has 2 modes"},
		{"min,max", "b a", `{"a": 1, "b": 2}`, "[2 1]"},
	} {
		g, err := newGoal(c.mode, strings.Fields(c.metrics))
		if err != nil {
			t.Fatal(err)
		}
		scores, err := g.final([]byte(c.result))
		if got := fmt.Sprint(scores, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestACommandThatCannotRunIsRefusedBeforeAnyTrial(t *testing.T) {
	for want, objective := range map[string]Objective{
		"no-such-program":        Command("no-such-program", "${lr}"),
		"the command has ${lrr}": Command("echo", "${lrr}"),
	} {
		config := Config{Objective: objective, Mode: "min"}
		e, err := Run(t.Context(), Options{Config: config, Space: Space{"lr": Uniform(0, 1)}})
		if e != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
