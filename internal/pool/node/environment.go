package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/workspace"
	"github.com/corral-ml/corral/internal/supervise/warm"
)

// An environment is a driver's code and interpreter, made ready on this node.
type environment struct {
	protocol.Environment
	crew *crew
	// code is the copy of the project, or empty, and dir the actors' working directory.
	code, dir string
	env       process.Env
	ready     *task[struct{}]

	// ctx ends when its templates are to.
	ctx   context.Context
	close context.CancelFunc

	mu      sync.Mutex
	forkers map[string]*task[*warm.Forker]
}

// A task is work that is done once, for any number of callers who may give up waiting.
type task[T any] struct {
	done   chan struct{}
	result T
	err    error
}

func begin[T any](work func() (T, error)) *task[T] {
	t := &task[T]{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.result, t.err = work()
	}()
	return t
}

func (t *task[T]) await(ctx context.Context) (result T, err error) {
	select {
	case <-t.done:
		return t.result, t.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (c *crew) scratch() string { return c.Socket + ".code" }

func (c *crew) environment(ctx context.Context, id uint64) (e *environment, err error) {
	c.locked(func() {
		if e = c.environments[id]; e == nil {
			e = &environment{crew: c, forkers: map[string]*task[*warm.Forker]{}}
			e.ctx, e.close = context.WithCancel(c.ctx)
			e.ready = begin(func() (struct{}, error) { return struct{}{}, e.load(id) })
			c.environments[id] = e
		}
	})
	_, err = e.ready.await(ctx)
	return e, err
}

// prepare makes an environment ready, and checks a Python driver's interpreter.
func (c *crew) prepare(id uint64) *protocol.Fault {
	e, err := c.environment(c.ctx, id)
	if err == nil && e.Version != "" {
		err = e.checkPython()
	}
	if err != nil {
		return protocol.Faultf(protocol.Unavailable, "on %s: %v", c.Hostname, err)
	}
	return nil
}

// forget ends an environment's templates. Its files stay, for the driver's next run.
func (c *crew) forget(id uint64) {
	var e *environment
	c.locked(func() { e = c.environments[id] })
	if e == nil {
		return
	}
	e.closeForkers()
	c.locked(func() { delete(c.environments, id) })
}

func (e *environment) load(id uint64) error {
	value := e.crew.node.object(id)
	defer value.Close()
	if value.Fault != nil {
		return value.Fault
	}
	data, err := value.Payload.Bytes()
	if err == nil {
		err = protocol.Decoding.Unmarshal(data, &e.Environment)
	}
	if err == nil {
		err = e.unpackCode()
	}
	if err != nil {
		return err
	}
	var path []string
	if e.Pickler != nil {
		folder, err := e.unpack(e.Pickler, new(workspace.Listing), e.crew.scratch())
		if path = append(path, folder); err != nil {
			return err
		}
	}
	if e.Executable != nil {
		folder, err := e.unpack(e.Executable, new(workspace.Listing), e.crew.scratch())
		if e.Program = filepath.Join(folder, filepath.Base(e.Program)); err != nil {
			return err
		}
	}
	for _, folder := range e.Path {
		path = append(path, e.inCopy(folder))
	}
	// The SDK comes first in the agent's, and must stay there.
	sdk, inherited, _ := strings.Cut(e.crew.Env["PYTHONPATH"], ":")
	if given, set := e.Env["PYTHONPATH"]; set {
		inherited = given
	}
	path = slices.DeleteFunc(slices.Concat([]string{sdk}, path, []string{inherited}), func(entry string) bool { return entry == "" })
	e.env = e.crew.Env.With(e.Env).With(process.Env{
		"PYTHONPATH": strings.Join(path, ":"), "PWD": e.dir, protocol.NodeVariable: e.crew.Socket, gpu.VisibleVariable: "",
	})
	if len(e.crew.Settings.Borrowed) > 0 {
		e.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID" // nvidia-smi's order
	}
	delete(e.env, protocol.LifeVariable)
	return nil
}

func (e *environment) unpackCode() (err error) {
	if e.dir = e.Dir; e.Code == nil {
		return nil
	}
	parent := e.crew.scratch()
	if e.InCopy {
		parent = e.crew.WorkDir
	}
	if e.code, err = e.unpack(e.Code, e.Project, parent); err != nil {
		return err
	}
	if _, absent := os.Stat(e.Dir); e.InCopy || absent != nil {
		if e.dir = e.inCopy(e.Dir); e.dir == e.Dir {
			e.dir = e.code
		}
	}
	return nil
}

// unpack fetches an archive unless parent has its content, and returns that folder.
func (e *environment) unpack(archive *protocol.Archive, listing *workspace.Listing, parent string) (string, error) {
	dir := filepath.Join(parent, "code-"+archive.Digest)
	_, absent := os.Stat(dir)
	// The head's node keeps a copy for nodes that come after the driver has gone.
	if absent == nil && e.crew.Replica != 0 {
		return dir, nil
	}
	value := e.crew.node.object(archive.Object)
	defer value.Close()
	if value.Fault != nil {
		return "", value.Fault
	}
	err := errors.Join(os.MkdirAll(parent, 0o700), listing.Unpack(value.Reader(), dir))
	if _, absent := os.Stat(dir); absent != nil { // another node on the same volume may have been first
		return "", errors.Join(err, absent)
	}
	return dir, nil
}

// inCopy returns where a path of the driver's project is on this node.
func (e *environment) inCopy(path string) string {
	if e.code == "" {
		return path
	}
	if relative, err := filepath.Rel(e.Project.Root, path); err == nil && filepath.IsLocal(relative) {
		return filepath.Join(e.code, relative)
	}
	return path
}

// start starts an actor's process.
func (e *environment) start(ctx context.Context, actor protocol.Actor, worker warm.Worker) (*started, error) {
	threads := max(1, int(actor.Resources[protocol.CPU]))
	if !actor.Face.Go {
		return e.startPython(ctx, actor.Imports, threads, worker)
	}
	command, err := e.goCommand(actor.Source)
	if err != nil {
		return nil, err
	}
	env := e.env.With(nil)
	env.Default("GOMAXPROCS", strconv.Itoa(threads))
	command.Env, command.Dir, command.Tethered = env.List(), e.dir, true
	p, err := e.startCold(command, worker)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w; if it is dynamically linked, build it with CGO_ENABLED=0", err)
	}
	return p, err
}

func (e *environment) goCommand(program string) (command process.Command, err error) {
	if program == "" && e.Program == "" {
		command.Path, command.Argv, err = reexec.Command(protocol.WorkerMode)
		return command, err
	}
	if program == "" {
		program = e.Program
	} else if strings.ContainsRune(program, '/') && !filepath.IsAbs(program) {
		program = filepath.Join(e.Dir, program)
	}
	if command.Path, err = process.Find(e.inCopy(program), e.dir, e.env["PATH"]); err != nil && e.code != "" {
		err = fmt.Errorf("%w, and list it in distributed_files if the project's ignore rules leave it out", err)
	}
	command.Argv = []string{command.Path, protocol.WorkerMode}
	return command, err
}

func (e *environment) startCold(command process.Command, worker warm.Worker) (*started, error) {
	child, err := warm.StartCold(e.crew.Reaper, command, worker)
	return &started{Child: child}, err
}
