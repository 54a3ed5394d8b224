// Package plugins brings in what is written in Python: components in files and modules,
// and the components and named resources that installed packages register.
package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/spec"
)

// bootstrap replaces the working directory on sys.path with the SDK, so that the plug-ins are the same in any folder.
const bootstrap = `import sys
sys.path[:] = [sys.argv.pop()] + [entry for entry in sys.path if entry]
from corral._components.serve import main
main()`

// Output gets what the user's Python code prints. Set it before any other use of this package.
var Output io.Writer = os.Stderr

// findPython returns the interpreter that a job started here would get.
func findPython() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", fmt.Errorf("find the working directory: %w", err)
	}
	return process.Find("python", dir, os.Getenv("PATH"))
}

// An interpreter is a Python process that answers one request at a time, in the SDK's corral._components.serve.
type interpreter struct {
	command           *exec.Cmd
	requests, answers *os.File
	decoder           *json.Decoder
	// scratch is a temporary folder with the SDK, if Corral's home has none.
	scratch string
}

func startInterpreter(ctx context.Context, python string, env ...string) (_ *interpreter, err error) {
	p := &interpreter{}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	sdk, err := p.installSDK()
	if err != nil {
		return nil, err
	}
	var theirs [2]*os.File
	theirs[0], p.requests, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs[0].Close()
	p.answers, theirs[1], err = os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs[1].Close()
	p.decoder = json.NewDecoder(p.answers)
	p.command = exec.CommandContext(ctx, python, "-c", bootstrap, sdk)
	p.command.Env = append(os.Environ(), env...)
	p.command.Stdout, p.command.Stderr, p.command.ExtraFiles = Output, Output, theirs[:]
	p.command.WaitDelay = time.Second // a process that the user's code has started may keep the output open
	return p, p.command.Start()
}

// installSDK returns the SDK's folder. It adds no folder to Corral's home, which a dry run must leave as it is.
func (p *interpreter) installSDK() (string, error) {
	state, err := home.Dir()
	if err != nil {
		return "", err
	}
	installed := filepath.Join(state, "sdk")
	if _, err := os.Stat(installed); err == nil {
		return pycmd.InstallSDK(installed)
	}
	p.scratch, err = os.MkdirTemp("", "corral-")
	if err != nil {
		return "", err
	}
	return pycmd.InstallSDK(p.scratch)
}

// call runs a method, and decodes what it returns into result.
func (p *interpreter) call(method string, result any, args ...any) error {
	var reply struct {
		Value json.RawMessage
		Error string
	}
	err := json.NewEncoder(p.requests).Encode(append([]any{method}, args...))
	if err == nil {
		err = p.decoder.Decode(&reply)
	}
	if err != nil {
		return fmt.Errorf("%s ended without an answer; it must be Python 3.10 or later, "+
			"and the code that it imports must not exit", p.command.Path)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	decoder := json.NewDecoder(bytes.NewReader(reply.Value))
	decoder.DisallowUnknownFields()
	return decoder.Decode(result)
}

// close may be called again, and on nil.
func (p *interpreter) close() {
	if p == nil {
		return
	}
	_, _ = p.requests.Close(), p.answers.Close() // the interpreter exits when its requests end
	if p.command != nil {
		_ = p.command.Wait() // call has reported any failure
	}
	_ = os.RemoveAll(p.scratch)
}

// NamedResources returns what Python's named_resources should hold.
func NamedResources() map[string]spec.Resource {
	all := map[string]spec.Resource{}
	for _, name := range spec.ResourceNames() {
		all[name], _ = spec.NamedResource(name) // it has just been listed
	}
	return all
}
