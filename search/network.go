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
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/training/provenance"
	"github.com/corral-ml/corral/search/graph"
)

// Network captures a Python model space for the base and cgo engines, and returns it with its choices as a space.
// The model and its evaluator are named as "module:name", and are imported by the python on PATH, from the working
// directory.
func Network(ctx context.Context, model, evaluator string) (o Objective, space json.RawMessage, err error) {
	state, err := home.Dir()
	if err != nil {
		return o, nil, err
	}
	input := filepath.Join(state, "cache", "networks", rand.Text())
	if err = os.MkdirAll(filepath.Dir(input), 0o700); err != nil {
		return o, nil, err
	}
	script := script{
		code: "from corral._nas.run import describe_for_go; describe_for_go()", args: []string{model, evaluator, input},
	}
	if err := script.run(ctx, &[]any{&o, &space}); err != nil {
		return o, nil, refused(fmt.Errorf("capture %s: %w", model, err))
	}
	return o, space, nil
}

// ExportModel returns a trial's model as a Python module that needs only PyTorch, and writes it to path unless that is
// empty. The module has the candidate's state_dict keys and initial weights. Weights of over a megabyte go in a file
// beside it. ExportModel runs the search's model space, in the search's Python.
func (e *Experiment) ExportModel(
	ctx context.Context, m Model, path string, mutators ...graph.Mutator,
) (source string, err error) {
	python := e.Objective.work.Python
	request := map[string]any{
		"params": m.Params, "seed": m.Seed, "repeat": e.Repeat, "mutated": mutators != nil, "source": "",
	}
	switch {
	case python == nil || python.Training != nil:
		return "", errors.New("only a search of a model space has a model to export")
	case python.Network != nil:
		request["graph"] = python.Network.Graph
		request["source"], err = e.Objective.Source(m.Params, mutators...)
		if err != nil {
			return "", err
		}
	case e.history.revision().Files != nil: // no graph has been kept, so its code must be as it was
		now := provenance.Files(e.Dir, e.Objective.work.Sources)
		if edits := provenance.Differences(e.history.revision().Files, now); len(edits) > 0 {
			return "", fmt.Errorf("the code of %s has been edited: %s; undo that, or use nas.export", e.Name,
				provenance.Brief(edits))
		}
	}
	f, err := folderOf(e.Name)
	if err == nil && path != "" {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", err
	}
	request["input"], request["path"] = f.file("input"), path
	input, _ := json.Marshal(request) // its JSON has been read before
	script := script{
		code: "from corral._nas.export import export_for_go; export_for_go()", input: input,
		interpreter: python.Driver.Interpreter, path: python.Driver.Path, dir: e.Dir, env: e.Env,
	}
	if err := script.run(ctx, &source); err != nil {
		return "", fmt.Errorf("export trial %d of %s: %w", m.ID, e.Name, err)
	}
	return source, nil
}

// A script is Python that uses the SDK, and ends by printing a line of JSON.
type script struct {
	code  string
	args  []string
	input []byte
	// If the driver's interpreter or dir is not on this machine, the python on PATH or the working directory is used.
	interpreter string
	path        []string
	dir         string
	env         map[string]string
}

func (s script) run(ctx context.Context, result any) error {
	state, err := home.Dir()
	if err != nil {
		return err
	}
	sdk, err := pycmd.InstallSDK(filepath.Join(state, "sdk"))
	if err != nil {
		return err
	}
	env := process.ParseEnv(os.Environ()).With(s.env)
	for _, folder := range slices.Backward(slices.Concat([]string{sdk}, s.path)) {
		env.Prepend("PYTHONPATH", folder)
	}
	python := s.interpreter
	if _, err := os.Stat(python); err != nil {
		python, err = process.Find("python", ".", env["PATH"])
		if err != nil {
			return err
		}
	}
	if self, err := os.Executable(); err == nil { // where the SDK looks for corral
		env.Prepend("PATH", filepath.Dir(self))
	}
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, python, slices.Concat([]string{"-c", s.code}, s.args)...)
	command.Env, command.Stdin, command.Stderr = env.List(), bytes.NewReader(s.input), &stderr
	if _, err := os.Stat(s.dir); err == nil {
		command.Dir = s.dir
	}
	output, err := command.Output()
	if err != nil {
		return errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	lines := bytes.Split(bytes.TrimSpace(output), []byte("\n")) // its imports may have printed
	return json.Unmarshal(lines[len(lines)-1], result)
}

// Source returns the graph of a Network's candidate as a flat Python module, with new weights. ExportModel gives the
// candidate itself.
func (o Objective) Source(params Params, mutators ...graph.Mutator) (string, error) {
	python := o.work.Python
	if python != nil && python.Network != nil && python.Network.Decisions != nil && mutators == nil {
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
		return nil, errors.New(
			"only a model space that has been captured has source; search it with the base or the cgo engine")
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
