package search_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/spec"
)

type opener func(search.Config) search.Engine

func outcomes(models []search.Model) string {
	var words []string
	for _, m := range models {
		if m.Cause != nil {
			words = append(words, fmt.Sprintf("%s/%s", m.State, m.Cause.Reason))
		} else {
			words = append(words, fmt.Sprint(m.State, m.Scores))
		}
	}
	return strings.Join(words, " ")
}

func expect(t *testing.T, models []search.Model, want string) {
	t.Helper()
	if got := outcomes(models); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func tryAll(t *testing.T, e search.Engine, scripts ...any) []search.Model {
	t.Helper()
	return must(e.Wait(t.Context(), must(e.Submit(scripts...))(t)...))(t)
}

// conformance is what every engine must do.
var conformance = map[string]func(*testing.T, opener){
	"models are listed in order, with their results": func(t *testing.T, open opener) {
		e := open(search.Config{Concurrency: 2})
		tryAll(t, e, script{Score: 3, Curve: []float64{5, 4}}, script{Score: 1}, script{Score: 2})
		models := e.Models()
		expect(t, models, "trained[3] trained[1] trained[2]")
		if m := models[0]; !slices.Equal(m.Curve, []float64{5, 4}) || m.Params != `{"score":3,"curve":[5,4]}` ||
			!e.Stopped(0) || e.Stopped(3) {
			t.Errorf("got %+v", m)
		}
	},
	"a failure has its cause, and others go on": func(t *testing.T, open opener) {
		models := tryAll(t, open(search.Config{}), script{Then: "fail"}, script{Then: "panic"}, script{Then: "nan"},
			script{Score: 1})
		expect(t, models, "failed/error failed/error failed/result trained[1]")
		if text := fmt.Sprint(models[0].Cause, models[1].Cause, models[2].Cause); !strings.Contains(text,
			"bad batch") || !strings.Contains(text, "main_test.") || !strings.Contains(text, "NaN") {
			t.Error(text)
		}
	},
	"retries are for crashes": func(t *testing.T, open opener) {
		models := tryAll(t, open(search.Config{Retries: 2}), script{
			Score: 1, Curve: []float64{7}, Flag: filepath.Join(t.TempDir(), "flag"),
		}, script{Then: "fail"}, script{Then: "nan"})
		expect(t, models, "trained[1] failed/error failed/result")
		if got := fmt.Sprint(models[0].Attempts, models[1].Attempts, models[2].Attempts,
			models[0].Curve); got != "2 3 1 [7]" {
			t.Error(got)
		}
	},
	"a hang meets the time limit": func(t *testing.T, open opener) {
		expect(t, tryAll(t, open(search.Config{TrialTimeout: spec.Duration(time.Second / 4)}), script{Then: "hang"}),
			"failed/timeout")
	},
	"a model beyond the budget releases its waiters": func(t *testing.T, open opener) {
		e := open(search.Config{MaxTrials: 2, Concurrency: 3})
		if room := e.Available(); room != 2 || e.BudgetExhausted() {
			t.Errorf("it has room for %d", room)
		}
		expect(t, tryAll(t, e, script{Score: 1}, script{Score: 2}, script{Score: 3}),
			"trained[1] trained[2] stopped/budget")
		if e.Available() != 0 || !e.BudgetExhausted() || e.WaitForRoom(t.Context()) != nil {
			t.Error("its budget should be exhausted")
		}
	},
	"so does one beyond the time": func(t *testing.T, open opener) {
		e := open(search.Config{MaxDuration: spec.Duration(time.Second / 4)})
		expect(t, tryAll(t, e, script{Then: "hang"}, script{}), "stopped/budget stopped/budget")
		if !e.BudgetExhausted() {
			t.Error("its budget should be exhausted")
		}
	},
	"cancelling frees a slot": func(t *testing.T, open opener) {
		e := open(search.Config{})
		e.Listen(search.Listener{Intermediate: func(search.Model, float64) { _ = e.Cancel(1, 0) }})
		expect(t, tryAll(t, e, script{Curve: []float64{1, 2}, Then: "hang"}, script{}, script{Score: 1}),
			"stopped/cancelled stopped/cancelled trained[1]")
		if err := e.Cancel(2); err != nil || e.Models()[2].State != search.Trained || e.Cancel(3) == nil {
			t.Errorf("cancelling what has ended: %v", err)
		}
	},
	"listeners hear each event once, and may submit": func(t *testing.T, open opener) {
		e := open(search.Config{})
		var heard []string
		remove := e.Listen(search.Listener{
			Started:      func(m search.Model) { heard = append(heard, fmt.Sprint("start", m.ID)) },
			Intermediate: func(_ search.Model, value float64) { heard = append(heard, fmt.Sprint(value)) },
			Final:        func(m search.Model) { heard = append(heard, fmt.Sprint("final", m.Scores)) },
			Ended: func(m search.Model) {
				heard = append(heard, string(m.State))
				if m.ID == 0 {
					_, _ = e.Submit(script{Then: "fail"})
				}
			},
		})
		must(e.Submit(script{Score: 3, Curve: []float64{5, 4}}))(t)
		must(e.Wait(t.Context()))(t)
		remove()
		tryAll(t, e, script{})
		if strings.Join(heard, " ") != "start0 5 4 final[3] trained start1 failed" {
			t.Error(heard)
		}
	},
	"a slow listener takes none of a trial's time": func(t *testing.T, open opener) {
		const limit = 3 * time.Second
		e := open(search.Config{TrialTimeout: spec.Duration(limit)})
		e.Listen(search.Listener{Intermediate: func(search.Model, float64) { time.Sleep(limit + time.Second/10) }})
		expect(t, tryAll(t, e, script{Score: 1, Curve: []float64{2}}), "trained[1]")
	},
	"it moves for those who only listen, or only poll": func(t *testing.T, open opener) {
		e, ended := open(search.Config{Concurrency: 2}), make(chan bool, 9)
		e.Listen(search.Listener{Ended: func(search.Model) { ended <- true }})
		must(e.Submit(script{}))(t)
		<-ended
		for id := must(e.Submit(script{}, script{}))(t)[1]; e.Available() == 0 || !e.Stopped(id); {
			time.Sleep(time.Millisecond)
		}
	},
	"a wait ends with its context, or with the engine": func(t *testing.T, open opener) {
		e, release := open(search.Config{}), make(chan bool)
		listening := make(chan bool)
		e.Listen(search.Listener{Intermediate: func(search.Model, float64) { close(listening); <-release }})
		must(e.Submit(script{Curve: []float64{1}, Then: "hang"}, script{}))(t)
		<-listening
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if _, err := e.Wait(ctx, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		go func() { _ = e.Close() }()
		_, waited := e.Wait(t.Context(), 1)
		close(release)
		if _, submitted := e.Submit(script{}); !errors.Is(waited, search.ErrClosed) ||
			!errors.Is(submitted, search.ErrClosed) {
			t.Errorf("got %v and %v", waited, submitted)
		}
	},
	"early stopping follows the mode": func(t *testing.T, open opener) {
		for mode, want := range map[string]string{
			"min": "trained[2] stopped/behind trained[1]", "max": "trained[2] trained[3] stopped/behind",
		} {
			flat := func(value float64) script { return script{Score: value, Curve: []float64{value, value}} }
			expect(t, tryAll(t, open(search.Config{Mode: mode, EarlyStopping: "asha"}), flat(2), flat(3), flat(1)),
				want)
		}
	},
}

func openOn(t *testing.T, engine string) opener {
	return func(config search.Config) search.Engine {
		config.Engine, config.Objective = engine, actOut
		if config.Mode == "" {
			config.Mode = "min"
		}
		if engine == "base" || engine == "cgo" {
			config.Objective = must(actOutNetwork())(t)
		}
		e := must(search.NewEngine(t.Context(), quiet(config)))(t)
		t.Cleanup(func() { _ = e.Close() })
		return e
	}
}

func TestConformance(t *testing.T) { conform(t, "py", "benchmark") }

func conform(t *testing.T, engines ...string) {
	t.Parallel()
	for _, engine := range engines {
		for name, check := range conformance {
			t.Run(engine+"/"+name, func(t *testing.T) {
				t.Parallel()
				check(t, openOn(t, engine))
			})
		}
	}
}

func TestEachTrialHasAProcessAndASeedOfItsOwn(t *testing.T) {
	t.Parallel()
	models := tryAll(t, openOn(t, "py")(search.Config{}), script{}, script{})
	if one, other := models[0], models[1]; string(one.Metrics) == string(other.Metrics) || one.Seed == other.Seed {
		t.Errorf("they had %s and %s, and the seeds %d and %d", one.Metrics, other.Metrics, one.Seed, other.Seed)
	}
}

func TestAReusedWorkerServesUntilItDies(t *testing.T) {
	t.Parallel()
	models := tryAll(t, openOn(t, "py")(search.Config{ReuseWorkers: true}), script{}, script{Then: "panic"}, script{},
		script{Then: "exit"}, script{})
	expect(t, models, "trained[0] failed/error trained[0] failed/error trained[0]")
	if first, second, third := string(
		models[0].Metrics), string(models[2].Metrics), string(models[4].Metrics); first != second || second == third {
		t.Errorf("the workers were %s, %s and %s", first, second, third)
	} else if !strings.HasSuffix(models[3].Cause.Message, "exited with code 3") {
		t.Error(models[3].Cause)
	}
}

func TestTheSimulatedClockRunsTrialsSideBySide(t *testing.T) {
	lasting := search.Function(func(
		_ context.Context, _ *search.Trial, p struct{ Hours float64 },
	) (map[string]any, error) {
		return map[string]any{"default": 0, "duration": p.Hours * 3600, "curve": []int{3, 2, 1}}, nil
	})
	e := must(search.NewEngine(t.Context(), search.Config{
		Engine: "benchmark", Objective: lasting, Mode: "min", Concurrency: 2, MaxDuration: spec.Duration(7 * time.Hour),
	}))(t)
	defer e.Close()
	var got []string
	for _, m := range tryAll(t, e, search.Params(`{"Hours":5}`), search.Params(`{"Hours":1}`),
		search.Params(`{"Hours":2}`), search.Params(`{"Hours":9}`)) {
		got = append(got, fmt.Sprint(m.Started.Hours(), "-", m.Ended.Hours(), m.Curve))
	}
	if want := "[0-5 [3 2 1] 0-1 [3 2 1] 1-3 [3 2 1] 3-7 [3]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
