package search_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testkit/testhome"
	"github.com/corral-ml/corral/search"
)

// A script says what a trial does.
type script struct {
	Score float64   `json:"score,omitempty"`
	Curve []float64 `json:"curve,omitempty"`
	// Then is "fail", "panic", "nan", "hang" or "exit". Flag names a file without which it fails, having made it.
	Then string `json:"then,omitempty"`
	Flag string `json:"flag,omitempty"`
}

// actOut runs on py and on benchmark. A day is beyond any time limit here, and so stands for a hang on a simulated
// clock.
var actOut = search.Register("act", func(ctx context.Context, t *search.Trial, s script) (map[string]any, error) {
	result := map[string]any{"default": s.Score, "pid": os.Getpid()}
	for _, value := range s.Curve {
		if err := t.Report(value); err != nil {
			return nil, err
		}
	}
	if _, absent := os.Stat(s.Flag); s.Flag != "" && absent != nil {
		return nil, errors.Join(errors.New("not yet"), os.WriteFile(s.Flag, nil, 0o600))
	}
	switch inWorker := os.Getenv("CORRAL_POOL") != ""; {
	case s.Then == "fail":
		return nil, errors.New("bad batch")
	case s.Then == "panic":
		panic("out of range")
	case s.Then == "nan":
		result["default"] = math.NaN()
	case s.Then == "exit":
		os.Exit(3)
	case s.Then == "hang" && inWorker:
		<-ctx.Done()
	case s.Then == "hang":
		result["duration"] = (24 * time.Hour).Seconds()
	}
	return result, nil
})

// actOutNetwork is actOut for the graph engines. A script's fields are its hyperparameters, so only equal scripts are
// twins.
var actOutNetwork = sync.OnceValues(func() (o search.Objective, err error) {
	if err := os.WriteFile("main_test.py", []byte(`
import os, threading, torch
from corral import search

def act(make_model):
    script = search.get_current_parameter()
    for value in script.get("curve", ()):
        search.report_intermediate_result(value)
    if "flag" in script and not os.path.exists(script["flag"]):
        os.mkdir(script["flag"])
        raise ValueError("not yet")
    if script.get("then") in ("fail", "panic"):
        raise ValueError("bad batch")
    if script.get("then") == "hang":
        threading.Event().wait()
    return make_model()(float("nan") if "then" in script else script.get("score", 0))
`), 0o600); err != nil {
		return o, err
	}
	o, _, err = search.Network(context.Background(), "torch.nn:Identity", "main_test:act")
	if err != nil {
		return o, err
	}
	text, err := o.MarshalJSON()
	text = bytes.Replace(text, []byte(`"hyperparameters":[]`),
		[]byte(`"hyperparameters":["score","curve","then","flag"]`), 1)
	err = errors.Join(err, o.UnmarshalJSON(text))
	return o, err
})

func TestMain(m *testing.M) {
	corral.Init()
	testhome.Main(m, func(dir string) error { return errors.Join(testhome.FindPyTorch(), os.Chdir(dir)) })
}

// must returns a value, or fails the test.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func quiet(config search.Config) search.Config {
	config.Output = io.Discard
	return config
}
