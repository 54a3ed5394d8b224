// Package train runs a function on a group of workers, and restarts it after crashes, hangs, pre-emption and lost
// nodes.
//
// The workers are copies of the program, so it must call corral.Init at the top of main.
package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/agent"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/training/rankapi"
	"github.com/corral-ml/corral/internal/training/reports"
)

const workerMode = "_train_worker"

// functions holds the registered functions by name. Each takes a config and returns a result, both in JSON.
var functions = map[string]func(w *Worker, config []byte) ([]byte, error){}

// A Function is a training function that has been registered. Its config and result travel as JSON.
type Function[Config, Return any] struct{ name string }

// A Setup prepares a worker, and may return a function that undoes its work.
type Setup func(*Worker) (undo func() error, err error)

// Register names a training function. Call it to initialize a package variable, or otherwise before corral.Init. In
// each worker the set-ups are done in order, and undone in reverse.
func Register[Config, Return any](
	name string, function func(context.Context, *Worker, Config) (Return, error), setups ...Setup,
) Function[Config, Return] {
	if functions[name] != nil {
		panic(fmt.Sprintf("train.Register(%q): the name is taken", name))
	}
	functions[name] = func(w *Worker, input []byte) (output []byte, err error) {
		var config Config
		if err := json.Unmarshal(input, &config); err != nil {
			return nil, fmt.Errorf("read the config: %w", err)
		}
		for _, setup := range setups {
			undo, setupErr := setup(w)
			if setupErr != nil {
				return nil, setupErr
			} else if undo != nil {
				defer func() { err = errors.Join(err, undo()) }()
			}
		}
		value, err := function(context.Background(), w, config)
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}
	return Function[Config, Return]{name}
}

func init() { reexec.Register(workerMode, work) }

func work([]string) (err error) {
	w, err := Join()
	if err != nil {
		return err
	}
	var outcome reports.Outcome
	defer func() {
		kind := "error"
		if panicked := recover(); panicked != nil {
			kind, err = "panic", fmt.Errorf("%v\n\n%s", panicked, debug.Stack())
		}
		if err != nil {
			outcome.Traceback = strings.TrimSpace(kind + ": " + err.Error())
		}
		_, endErr := w.ask(rankapi.Request{Op: rankapi.End, Outcome: &outcome})
		if err == nil {
			err = endErr
		}
		if err != nil {
			sendEvent("raise", kind, "", err.Error())
			sendEvent("stage", "exiting")
		}
	}()
	name := os.Getenv(coordinator.TrainerVariable)
	if functions[name] == nil {
		return fmt.Errorf("no training function is called %q; call train.Register before corral.Init", name)
	}
	input, err := os.ReadFile(os.Getenv(agent.InputVariable))
	if err == nil {
		outcome.Value, err = functions[name](w, input)
	}
	return err
}
