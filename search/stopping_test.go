package search_test

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/corral-ml/corral/search"
)

type paced struct {
	Floor float64 `json:"floor"`
	Every int     `json:"every"`
}

func pacedSearch(name string, first ...any) search.Options {
	objective := search.Function(func(_ context.Context, t *search.Trial, p paced) (float64, error) {
		for step := p.Every; step <= 30; step += p.Every {
			if err := t.Report(map[string]any{"step": step, "loss": p.Floor + 10/float64(step)}); err != nil {
				return 0, err
			}
		}
		return p.Floor, nil
	})
	return search.Options{
		Config: search.Config{
			Engine: "benchmark", Objective: objective, Mode: "min", EarlyStopping: "asha", MaxTrials: len(first),
			Output: io.Discard,
		},
		Name: name, Resume: true, First: first, Space: search.Space{
			"floor": search.Uniform(0, 9), "every": search.Choice(1, 10),
		},
	}
}

func TestEarlyStoppingComparesEqualStepsAcrossAResume(t *testing.T) {
	t.Parallel()
	trials := []any{paced{2, 10}, paced{3, 1}, paced{1, 1}}
	must(search.Run(t.Context(), pacedSearch("paced", trials[0])))(t)
	e := must(search.Run(t.Context(), pacedSearch("paced", trials...)))(t)
	expect(t, e.Trials, "trained[2] stopped/behind trained[1]")
	if got := e.Trials[1].Cause.Message; got != "fell behind, with 4 at step 10" {
		t.Error(got)
	}
}

func TestResultsThatWereStoredWithoutTheirStepsStopNoTrialThatHasThem(t *testing.T) {
	t.Parallel()
	trials := []any{paced{2, 10}, paced{1, 1}, paced{3, 1}}
	must(search.Run(t.Context(), pacedSearch("stepless", trials[0])))(t)
	journal := must(os.ReadFile(journalOf("stepless")))(t)
	must(0, os.WriteFile(journalOf("stepless"), regexp.MustCompile(`,"step":\d+`).ReplaceAll(journal, nil), 0o600))(t)
	expect(t, must(search.Run(t.Context(), pacedSearch("stepless", trials...)))(t).Trials,
		"trained[2] trained[1] stopped/behind")
}

func TestEarlyStoppingSparesTheFront(t *testing.T) {
	t.Parallel()
	for reported, want := range map[int]string{
		1: "trained[1 5] trained[5 9] trained[6 4]", 2: "trained[1 5] trained[5 9] stopped/behind",
	} {
		objective := search.Function(func(
			_ context.Context, t *search.Trial, p struct{ Loss, Speed float64 },
		) ([]float64, error) {
			return []float64{p.Loss, p.Speed}, t.Report(map[int]any{1: p.Loss, 2: []float64{p.Loss, p.Speed}}[reported])
		})
		var output strings.Builder
		e := must(search.NewEngine(t.Context(), search.Config{
			Engine: "benchmark", Objective: objective, Mode: "min,max", EarlyStopping: "asha", Output: &output,
		}))(t)
		expect(t, tryAll(t, e, search.Params(`{"Loss":1,"Speed":5}`), search.Params(`{"Loss":5,"Speed":9}`),
			search.Params(`{"Loss":6,"Speed":4}`)), want)
		_ = e.Close()
		if strings.Count(output.String(), "report all 2 metrics") != 2-reported {
			t.Errorf("with %d reported it says %q", reported, &output)
		}
	}
}
