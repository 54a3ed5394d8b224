package search_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/corral-ml/corral/search"
)

func TestATrialThatWasCancelledTeachesNothing(t *testing.T) {
	t.Parallel()
	// The first two end as given, in the place of their scores.
	after := func(name, ending string) (params []string) {
		options := search.Options{
			Name: name, Resume: true, Seed: new(int64(1)), Strategy: "tpe:startup=4",
			Space: search.Space{"X": search.Uniform(0, 1)},
			Config: search.Config{
				Engine: "benchmark", Mode: "min", MaxTrials: 2, Output: io.Discard,
				Objective: search.Function(func(
					_ context.Context, _ *search.Trial, p struct{ X float64 },
				) (float64, error) {
					return p.X, nil
				}),
			},
		}
		e := must(search.Run(t.Context(), options))(t)
		var journal strings.Builder
		for _, m := range e.Trials {
			fmt.Fprintf(&journal, `{"v":1,"id":%d,"state":"running","params":%s}`+"\n"+
				`{"v":1,"id":%[1]d,"value":%[3]d}`+"\n"+`{"v":1,"id":%[1]d,%[4]s}`+"\n", m.ID, string(m.Params), -m.ID,
				ending)
		}
		must(0, os.WriteFile(journalOf(name), []byte(journal.String()), 0o600))(t)
		options.MaxTrials = 6
		for _, m := range must(search.Run(t.Context(), options))(t).Trials {
			params = append(params, string(m.Params))
		}
		return params
	}
	cancelled := fmt.Sprint(after("cancelled", `"state":"stopped","cause":{"reason":"cancelled"}`))
	lost := fmt.Sprint(after("lost", `"state":"failed","cause":{"reason":"node_lost"}`))
	behind := fmt.Sprint(after("behind", `"state":"stopped","cause":{"reason":"behind"}`))
	if cancelled != lost || cancelled == behind {
		t.Errorf("after trials that were cancelled, lost and behind, it tries\n%s\n%s\n%s", cancelled, lost, behind)
	}
}
