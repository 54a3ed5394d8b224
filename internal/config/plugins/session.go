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

// bootstrap puts the SDK in the place of the working directory, so that what is installed does not depend on it.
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

// A session is an interpreter that answers one request at a time. What users' code prints goes to Output.
type session struct {
	command           *exec.Cmd
	requests, answers *os.File
	decoder           *json.Decoder
	scratch           string
}

// startSession starts python. It adds no folder to Corral's home, which a dry run or a refusal leaves as it is.
func startSession(ctx context.Context, python string, env ...string) (_ *session, err error) {
	s := &session{}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	root, err := home.Dir()
	if err != nil {
		return nil, err
	}
	root = filepath.Join(root, "sdk")
	if _, err := os.Stat(root); err != nil {
		if s.scratch, err = os.MkdirTemp("", "corral-"); err != nil {
			return nil, err
		}
		root = s.scratch
	}
	sdk, err := pycmd.InstallSDK(root)
	if err != nil {
		return nil, err
	}
	var theirs [2]*os.File
	if theirs[0], s.requests, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer theirs[0].Close()
	if s.answers, theirs[1], err = os.Pipe(); err != nil {
		return nil, err
	}
	defer theirs[1].Close()
	s.command, s.decoder = exec.CommandContext(ctx, python, "-c", bootstrap, sdk), json.NewDecoder(s.answers)
	s.command.Env, s.command.Stdout, s.command.Stderr, s.command.ExtraFiles = append(os.Environ(), env...), Output, Output, theirs[:]
	s.command.WaitDelay = time.Second // a process that the user's code has started may keep the output open
	return s, s.command.Start()
}

// ask calls one of the methods in the SDK's corral._components.serve.
func (s *session) ask(method string, answer any, args ...any) error {
	var reply struct {
		Value json.RawMessage
		Error string
	}
	err := json.NewEncoder(s.requests).Encode(append([]any{method}, args...))
	if err == nil {
		err = s.decoder.Decode(&reply)
	}
	if err != nil {
		return fmt.Errorf("%s ended without an answer; it must be Python 3.10 or later, and the code that it imports must not exit", s.command.Path)
	} else if reply.Error != "" {
		return errors.New(reply.Error)
	}
	decoder := json.NewDecoder(bytes.NewReader(reply.Value))
	decoder.DisallowUnknownFields()
	return decoder.Decode(answer)
}

// close may be called again, and on nil.
func (s *session) close() {
	if s == nil {
		return
	}
	_, _ = s.requests.Close(), s.answers.Close() // the interpreter exits when its requests end
	if s.command != nil {
		_ = s.command.Wait() // its answers have said all
	}
	_ = os.RemoveAll(s.scratch)
}

// NamedResources returns what Python's named_resources should hold.
func NamedResources() map[string]spec.Resource {
	all := map[string]spec.Resource{}
	for _, name := range spec.ResourceNames() {
		all[name], _ = spec.NamedResource(name) // it has just been listed
	}
	return all
}
