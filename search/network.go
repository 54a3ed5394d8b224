package search

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/corral-ml/corral/internal/home"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/pyjob"
	"github.com/corral-ml/corral/search/graph"
)

// Network captures a Python model space for the base and cgo engines, and returns it with its choices as a space.
// The model and its evaluator are named as "module:name", and are imported by the python on PATH, from the working directory.
func Network(ctx context.Context, model, evaluator string) (o Objective, space json.RawMessage, err error) {
	state, err := home.Dir()
	if err != nil {
		return o, nil, err
	}
	sdk, err := pyjob.InstallSDK(filepath.Join(state, "sdk"))
	input := filepath.Join(state, "cache", "networks", rand.Text())
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(input), 0o700)); err != nil {
		return o, nil, err
	}
	env := process.ParseEnv(os.Environ())
	env.Prepend("PYTHONPATH", sdk)
	python, err := process.Find("python", ".", env["PATH"])
	if err != nil {
		return o, nil, refused(err)
	}
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, python, "-c", "from corral._nas.run import describe_for_go; describe_for_go()", model, evaluator, input)
	command.Env, command.Stderr = env.List(), &stderr
	output, err := command.Output()
	if err != nil {
		return o, nil, refused(fmt.Errorf("capture %s: %w\n%s", model, err, &stderr))
	}
	lines := bytes.Split(bytes.TrimSpace(output), []byte("\n")) // its imports may have printed
	err = json.Unmarshal(lines[len(lines)-1], &[]any{&o, &space})
	return o, space, err
}

// Source returns the Python module of a Network's candidate, such as the best trial's. It needs only PyTorch.
func (o Objective) Source(params Params, mutators ...graph.Mutator) (string, error) {
	if python := o.work.Python; python != nil && python.Network != nil && python.Network.Decisions != nil && mutators == nil {
		return "", errors.New("the search had mutators, so its models are made by the program that has them")
	}
	g, err := o.Graph(params, mutators...)
	if err != nil {
		return "", err
	}
	return g.Source(), nil
}

// Graph returns a Network's candidate, after the mutators that it is given.
func (o Objective) Graph(params Params, mutators ...graph.Mutator) (*graph.Graph, error) {
	if o.work.Python == nil || o.work.Python.Network == nil {
		return nil, errors.New("only a model space that has been captured has source; search it with the base or the cgo engine")
	}
	network := *o.work.Python.Network
	if err := network.Parse(); err != nil {
		return nil, err
	}
	g, _, err := network.Candidate(string(params), mutators)
	if err != nil {
		return nil, refused(err)
	}
	return g, nil
}
