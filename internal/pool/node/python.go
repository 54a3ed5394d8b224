package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/warm"
)

const (
	hostModule = "corral._actor.worker"
	// hostCode is every Python actor's command line. A template never gets as far.
	hostCode    = "import " + hostModule + " as host; host.main()"
	versionCode = "import sys; print('%d.%d' % sys.version_info[:2])"
)

func (e *environment) pythonCommand(threads int, code string) (process.Command, error) {
	env := e.env.With(nil)
	env.Default("OMP_NUM_THREADS", strconv.Itoa(threads))
	program, err := process.Find(e.Python[0], e.dir, env["PATH"])
	return process.Command{
		Path: program, Argv: slices.Concat([]string{program}, e.Python[1:], []string{"-c", code}), Env: env.List(), Dir: e.dir, Tethered: true,
	}, err
}

// forker returns the template for actors that have that many threads and use the
// heavy packages. It fails if those cannot be forked.
func (e *environment) forker(ctx context.Context, heavy []string, threads int) (*warm.Forker, error) {
	command, err := e.pythonCommand(threads, hostCode)
	if err != nil {
		return nil, err
	}
	modules := append([]string{hostModule}, heavy...)
	if e.Version != "" {
		modules = append(modules, "corral._actor.pickler")
	}
	key := fmt.Sprint(heavy, threads)
	e.mu.Lock()
	t := e.forkers[key]
	if t == nil || isSpent(t) {
		t = begin(func() (*warm.Forker, error) {
			output, err := e.crew.helperOutput()
			if err != nil {
				return nil, err
			}
			return warm.NewForker(e.ctx, e.crew.Reaper, command, output, modules, func(name string) bool { return name == gpu.VisibleVariable })
		})
		e.forkers[key] = t
	}
	e.mu.Unlock()
	return t.await(ctx)
}

// isSpent reports whether a template has died, and cleans up after it.
func isSpent(t *task[*warm.Forker]) bool {
	select {
	case <-t.done:
		if t.err != nil || t.result.Alive() {
			return false
		}
		t.result.Close()
		return true
	default:
		return false
	}
}

// helperOutput starts the log of a process that is no actor.
func (c *crew) helperOutput() (*logs.Capture, error) {
	var number int
	c.locked(func() { number, c.templates = c.templates, c.templates+1 })
	return c.Recorder.Capture(number, logs.PreloadRank)
}

func (e *environment) closeForkers() {
	e.close()
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, t := range e.forkers {
		if <-t.done; t.err == nil {
			t.result.Close()
		}
		delete(e.forkers, key)
	}
}

// startPython forks from the best template that is safe, or else starts cold.
func (e *environment) startPython(ctx context.Context, imports []string, threads int, worker warm.Worker) (*started, error) {
	choices := [][]string{nil}
	if heavy := warm.Heavy(imports); e.Preload && len(heavy) > 0 {
		choices = append(warm.Choices(heavy), nil)
	}
	for _, heavy := range choices {
		if forker, err := e.forker(ctx, heavy, threads); err == nil {
			if child, err := forker.Fork(worker); err == nil {
				return &started{child, forker}, nil
			}
		}
	}
	command, err := e.pythonCommand(threads, hostCode)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	return e.startCold(command, worker)
}

// checkPython starts the usual template, and fails unless its Python is like the driver's.
func (e *environment) checkPython() (err error) {
	var version string
	if forker, cold := e.forker(e.ctx, nil, 1); cold == nil {
		version = forker.Version()
	} else if version, err = e.askVersion(); err != nil {
		return fmt.Errorf("%w; name an interpreter that works with python=", err)
	}
	if version != e.Version {
		return fmt.Errorf("%s is Python %s and the driver's is %s, so neither can load the other's classes; name a matching one with python=, or use another image",
			strings.Join(e.Python, " "), version, e.Version)
	}
	return nil
}

func (e *environment) askVersion() (string, error) {
	command, err := e.pythonCommand(1, versionCode)
	if err != nil {
		return "", err
	}
	output, err := e.crew.helperOutput()
	if err != nil {
		return "", err
	}
	defer output.Close()
	child, err := warm.StartCold(e.crew.Reaper, command, warm.Worker{Output: output})
	if err != nil {
		return "", err
	}
	select {
	case <-child.Done():
	case <-e.ctx.Done():
		e.crew.Reaper.Kill(func(info process.Info) bool { return info.Session == child.PID })
	}
	exit := child.Wait()
	stdout, stderr := output.Tails()
	if exit.Code == 0 && len(stdout.Lines) > 0 {
		return stdout.Lines[len(stdout.Lines)-1], nil
	}
	said := strings.Join(stderr.Lines[max(0, len(stderr.Lines)-3):], " | ")
	return "", fmt.Errorf("the interpreter %s is broken: asked for its version, it %s and said %q", command.Path, exit, said)
}
