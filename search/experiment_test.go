package search_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/train"
)

type setting struct {
	X    float64
	Kind string
}

var curved = search.Register("curved", func(_ context.Context, t *search.Trial, p setting) (float64, error) {
	loss := math.Abs(p.X-1) + float64(len(p.Kind))
	for step := range 4 {
		if err := t.Report(loss + math.Sin(9*p.X+float64(step))/2); err != nil {
			return 0, err
		}
	}
	if p.X > 3 {
		return 0, search.ErrInvalid
	}
	if p.X < -4 {
		return 0, errors.New("diverged")
	}
	return loss, nil
})

var curvedSpace = search.Space{"x": search.Uniform(-5, 5), "kind": search.Choice("a", "=b()", "1")}

func simulated(t *testing.T, trials int) search.Options {
	return search.Options{
		Config: quiet(search.Config{Engine: "benchmark", Objective: curved, Mode: "min", MaxTrials: trials}),
		Space:  curvedSpace, Seed: new(int64(3)), Name: strings.ReplaceAll(t.Name(), "/", " "),
	}
}

func describe(e *search.Experiment) (text string) {
	for _, m := range e.Trials {
		text += fmt.Sprintln(m.ID, string(m.Params), m.State, m.Scores, m.Curve)
	}
	return text
}

func journalOf(name string) string {
	return filepath.Join(os.Getenv("CORRAL_HOME"), "searches", name, "journal.jsonl")
}

// A kill leaves some start of the journal, which may end in the midst of a line.
func TestASearchResumesExactlyFromAnyPoint(t *testing.T) {
	for _, method := range [][2]string{
		{"surrogate", "asha"}, {"tpe:startup=4", "median"}, {"evolution:population=4", "asha"}, {"policy", ""},
		{"grid", "median"}, {"random", ""},
	} {
		t.Run(method[0], func(t *testing.T) {
			t.Parallel()
			options := simulated(t, 16)
			options.Strategy, options.EarlyStopping = method[0], method[1]
			whole := must(search.Run(t.Context(), options))(t)
			journal := must(os.ReadFile(journalOf(whole.Name)))(t)
			for cut := 0; cut < len(journal); cut += len(journal)/7 + 1 {
				must(0, os.WriteFile(journalOf(whole.Name), journal[:cut], 0o600))(t)
				before := must(search.Open(whole.Name))(t)
				resumed := must(search.Resume(t.Context(), whole.Name, search.Changes{Output: io.Discard}))(t)
				if describe(resumed) != describe(whole) ||
					describe(must(search.Open(whole.Name))(t)) != describe(whole) ||
					before.State != search.ExperimentInterrupted {
					t.Fatalf("from byte %d, where it was %s, it gives\n%s\nwant\n%s", cut, before.State,
						describe(resumed), describe(whole))
				}
				for _, m := range before.Trials {
					if m.State.Ended() && resumed.Trials[m.ID].Attempts != 1 {
						t.Errorf("trial %d ran again", m.ID)
					}
				}
			}
		})
	}
}

func TestChanges(t *testing.T) {
	t.Parallel()
	flag, options := filepath.Join(t.TempDir(), "flag"), simulated(t, 2)
	options.Objective, options.Strategy = actOut, "grid"
	options.Space = search.Space{"score": search.RandInt(1, 4), "flag": search.Choice("", flag)}
	options.First = []any{script{Score: 1, Flag: flag}, map[string]any{"flag": "", "score": 2.0}}
	e := must(search.Run(t.Context(), options))(t)
	expect(t, e.Trials, "failed/error trained[2]")
	change := func(changes search.Changes) *search.Experiment {
		changes.Output = io.Discard
		return must(search.Resume(t.Context(), e.Name, changes))(t)
	}
	expect(t, change(search.Changes{RetryFailed: true}).Trials, "trained[1] trained[2]")
	expect(t, change(search.Changes{Add: []any{script{Score: 3, Flag: flag}}}).Trials,
		"trained[1] trained[2] trained[3]")
	e = change(search.Changes{MaxTrials: 99})
	if len(e.Trials) != 6 || e.Message != "its space is used up" || e.Best().ID != 0 {
		t.Errorf("%s: %s", e.Message, describe(e))
	}
	if _, err := search.Resume(t.Context(), e.Name,
		search.Changes{Add: []any{script{Score: 9, Flag: flag}}}); !strings.Contains(fmt.Sprint(err),
		`9 is not among the values of parameter "score"`) {
		t.Error(err)
	}
	if _, err := search.Run(t.Context(), options); !errors.As(err, new(*search.InputError)) {
		t.Errorf("a name that is taken: %v", err)
	}
	options.Resume, options.Mode = true, "max"
	if !strings.Contains(fmt.Sprint(search.Run(t.Context(), options)), "had another mode") {
		t.Error("it was resumed in another mode")
	}
}

func TestASearchWhoseFirstTrialsFailEnds(t *testing.T) {
	t.Parallel()
	options := simulated(t, 50)
	options.Space = search.Space{"x": search.Uniform(-9, -8)}
	e, err := search.Run(t.Context(), options)
	if e.State != search.ExperimentFailed || len(e.Trials) != 5 || !strings.Contains(fmt.Sprint(err),
		"its first 5 trials failed; trial 4 failed: diverged") {
		t.Errorf("%v: %s", err, describe(e))
	}
	options.Space = curvedSpace
	must(search.Run(t.Context(), options))(t) // its name is free
}

func TestAnExportIsATableThatReplaysItsSearch(t *testing.T) {
	t.Parallel()
	options := simulated(t, 40)
	options.Strategy = "random"
	e := must(search.Run(t.Context(), options))(t)
	var sheet bytes.Buffer
	must(0, e.WriteCSV(&sheet))(t)
	if strings.Contains(sheet.String(), ",=") || !strings.Contains(sheet.String(), ",'=b(),") {
		t.Errorf("a formula in\n%s", &sheet)
	}
	for name, data := range map[string][]byte{"t.csv": sheet.Bytes(), "t.json": must(json.Marshal(e))(t)} {
		path := filepath.Join(t.TempDir(), name)
		must(0, os.WriteFile(path, data, 0o600))(t)
		replay := must(search.Run(t.Context(), search.Options{
			Config: quiet(search.Config{Objective: search.Table(path, search.Columns{}), Mode: "min", Concurrency: 3}),
		}))(t)
		ranking := func(e *search.Experiment) (text string) {
			for _, m := range e.Ranked() {
				text += fmt.Sprintln(string(m.Params), m.Scores, m.Curve, m.Ended-m.Started)
			}
			return text
		}
		if ranking(replay) != ranking(e) || len(replay.Trials) != len(e.Ranked()) ||
			len(replay.Trials) == len(e.Trials) {
			t.Errorf("%s gives\n%s\nwant\n%s", name, ranking(replay), ranking(e))
		}
	}
}

func TestSeveralMetricsGiveAFront(t *testing.T) {
	t.Parallel()
	options := simulated(t, 0)
	options.Objective = search.Function(func(
		_ context.Context, _ *search.Trial, p struct{ Size, Waste int },
	) (map[string]int, error) {
		if p.Size == 3 {
			return nil, search.ErrInvalid
		}
		return map[string]int{"accuracy": p.Size, "latency": p.Size + p.Waste}, nil
	})
	options.Space, options.Constraints = search.Space{
		"size": search.RandInt(0, 5), "waste": search.Choice(0, 1),
	}, []string{"size > 0"}
	options.Metrics, options.Mode = []string{"accuracy", "latency"}, "max,min"
	e := must(search.Run(t.Context(), options))(t)
	expect(t, e.Front(), "trained[4 4] trained[2 2] trained[1 1]")
	if e.Best() != nil || len(e.Trials) != 8 || len(e.Ranked()) != 6 {
		t.Error(describe(e))
	}
}

func TestACustomStrategyFindsItsEarlierModels(t *testing.T) {
	t.Parallel()
	options := simulated(t, 2)
	options.Space, options.Resume, options.Objective = nil, true, actOut
	options.Custom = func(ctx context.Context, e search.Engine) (err error) {
		for err == nil && e.WaitForRoom(ctx) == nil && !e.BudgetExhausted() {
			_, err = e.Submit(script{Score: float64(len(e.Models()))})
		}
		return err
	}
	must(search.Run(t.Context(), options))(t)
	options.MaxTrials = 3
	expect(t, must(search.Run(t.Context(), options))(t).Trials, "trained[0] trained[1] trained[2]")
}

var ranked = train.Register("ranked",
	func(_ context.Context, w *train.Worker, config struct{ X float64 }) (bool, error) {
		return true, errors.Join(w.Report(train.Metrics{"loss": 9, "step": 0}),
			w.Report(train.Metrics{"loss": config.X + float64(w.Rank), "step": 1}))
	})

func TestATrainingsReportsFeedTheSearch(t *testing.T) {
	t.Parallel()
	options := simulated(t, 0)
	options.Engine, options.Objective, options.Space = "", search.Training(ranked,
		train.Options{Workers: 2}), search.Space{"x": search.Choice(0.5)}
	if got := describe(must(search.Run(t.Context(), options))(t)); got != "0 {\"x\":0.5} trained [0.5] [9 0.5]\n" {
		t.Error(got)
	}
}
