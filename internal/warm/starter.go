// Package warm starts a replica's processes: forked from a Python template that
// has done the heavy imports where that is safe, and cold otherwise.
package warm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/logs"
	"github.com/corral-ml/corral/internal/pairs"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/pyjob"
	"github.com/corral-ml/corral/spec"
)

// EditionVariable tells apart the programs that one script loads and runs, so that what is learned of one is not held against all.
const EditionVariable = "CORRAL_EDITION"

// A Starter starts the attempts of one replica. It is not safe for concurrent use.
type Starter struct {
	Role spec.Role
	// Command is the cold start, with what all workers of all attempts have in common.
	Command process.Command
	// PerWorker reports whether a variable is among those that a Worker adds.
	PerWorker func(name string) bool
	Stdin     *os.File
	CacheDir  string
	Reaper    *process.Reaper
	Recorder  *logs.Recorder
	// Notify tells the user.
	Notify func(text string)

	python   pyjob.Command
	decided  bool
	stamps   map[string]string // how the scanned files looked at the decision
	lessons  lessons
	template *template
	// lost holds the writes that came too late for the template.
	lost []Write
}

// A Worker is what sets one process apart.
type Worker struct {
	Env    process.Env
	Args   []string
	Output *logs.Capture
}

// apply returns the worker's cold start.
func (w Worker) apply(command process.Command, stdin *os.File) process.Command {
	command.Argv = slices.Concat(command.Argv, w.Args)
	command.Env = process.ParseEnv(command.Env).With(w.Env).List()
	command.Files = []*os.File{stdin, w.Output.Stdout, w.Output.Stderr}
	return command
}

// Prepare decides between warm and cold, and says which. It does nothing while
// its last decision holds. Call it with no worker running.
func (s *Starter) Prepare(ctx context.Context, attempt int) {
	if s.decided && !s.outdated() {
		return
	}
	s.Close()
	s.decided, s.stamps = true, map[string]string{}
	var isPython bool
	if s.python, isPython = pyjob.Parse(s.Role.Entrypoint, s.Role.Args); !isPython {
		if len(s.named()) > 0 || s.Role.Procs > 0 && s.Role.Preload != spec.PreloadNone {
			s.Notify(fmt.Sprintf("cold start: the program is %s, and only python itself can start warm", s.Role.Entrypoint))
		}
		return
	}
	switch modules, err := s.warmUp(ctx, attempt); {
	case ctx.Err() != nil:
		s.decided = false
	case err != nil:
		s.Notify("cold start: " + strings.ReplaceAll(err.Error(), s.Command.Dir+"/", ""))
	default:
		s.Notify("warm start: preloaded " + strings.Join(packages(modules), ", "))
	}
}

func (s *Starter) outdated() bool {
	for path, before := range s.stamps {
		if stamp(path) != before {
			return true
		}
	}
	return s.template != nil && (s.template.child.Exited() || len(s.lost) > 0)
}

func stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime())
}

// named returns the modules that the user asked to preload.
func (s *Starter) named() []string {
	if s.Role.Preload == spec.PreloadAuto || s.Role.Preload == spec.PreloadNone {
		return nil
	}
	return pairs.List(s.Role.Preload)
}

// eligible fails for the reasons that need no Python to find.
func (s *Starter) eligible() error {
	switch {
	case s.Role.Preload == spec.PreloadNone:
		return errors.New("preload is none")
	case !process.CanAdopt:
		return errors.New("warm starts need Linux")
	case strings.ContainsAny(s.python.Letters, "IES"):
		return errors.New("python -I, -E and -S shut out Corral's start-up hook")
	case s.python.Script == "" && s.python.Module == "":
		return errors.New("the program is not a script or a module")
	case len(s.named()) == 0 && s.Role.Procs == 0 && s.Role.MaxRetries == 0:
		return errors.New("one process without retries gains nothing from a template")
	case s.python.Module != "":
		return nil
	}
	path := s.python.Script
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.Command.Dir, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || slices.Contains([]string{".pyc", ".pyz", ".zip"}, filepath.Ext(path)) {
		return fmt.Errorf("%s is not a source file", s.python.Script)
	}
	s.stamps[path] = stamp(path)
	if code, _ := os.ReadFile(path); len(s.named()) == 0 && !bytes.Contains(code, []byte("import")) {
		return errNothingHeavy
	}
	return nil
}

// warmUp leaves a template that is safe to fork, or returns why there is none.
func (s *Starter) warmUp(ctx context.Context, attempt int) ([]string, error) {
	if err := s.eligible(); err != nil {
		return nil, err
	}
	code, err := s.scan(ctx)
	if err != nil {
		return nil, err
	}
	for _, path := range code.files {
		s.stamps[path] = stamp(path)
	}
	modules := s.named()
	trusting := len(modules) > 0
	if !trusting {
		if modules, err = choose(code); err != nil {
			return nil, err
		}
	}
	s.lessons = lessonsFor(s.CacheDir, s.Command.Path+s.Role.Env[EditionVariable], modules, code.files)
	known, env := append(s.lessons.load(), s.lost...), process.ParseEnv(s.Command.Env)
	var reads []string
	for _, write := range known {
		reads = append(reads, write.Name)
	}
	s.lost = nil
	if err := checkWrites(slices.Concat(code.writes, known), env, reads, trusting); err != nil {
		return nil, err
	}
	output, err := s.Recorder.Capture(attempt, logs.PreloadRank)
	if err != nil {
		return nil, err
	}
	if s.template, err = startTemplate(ctx, s.Reaper, s.Command, s.Stdin, output, withLazyImports(modules), code.folder); err != nil {
		return nil, err
	}
	if err = checkTemplate(s.template.preloaded, code, s.PerWorker); err == nil {
		err = s.checkAgainstReads(code.writes, env)
	}
	if err != nil {
		s.Close()
	}
	return modules, err
}

// checkAgainstReads repeats checkWrites now that the preloads have run, and
// remembers a refusal so that later launches need not run them to find it.
func (s *Starter) checkAgainstReads(writes []Write, env process.Env) error {
	for _, write := range writes {
		if err := checkWrites([]Write{write}, env, s.template.Reads, true); err != nil {
			_ = s.lessons.add(write) // only saves time
			return err
		}
	}
	return nil
}

// packages names what the modules belong to, and Corral itself only if there is nothing else.
func packages(modules []string) []string {
	var tops []string
	for _, module := range modules {
		if top, _, _ := strings.Cut(module, "."); !slices.Contains(tops, top) && (top != "corral" || len(tops) == 0 && module == modules[len(modules)-1]) {
			tops = append(tops, top)
		}
	}
	return tops
}

// Start starts the workers. After an error, it returns those that did start.
func (s *Starter) Start(workers []Worker) ([]*process.Child, error) {
	if s.template != nil {
		children, err := s.template.fork(workers)
		if err == nil {
			return children, nil
		}
		s.Close()
		s.decided = false
		s.Notify(fmt.Sprintf("cold start: the template could not fork: %v", err))
	}
	var children []*process.Child
	for _, worker := range workers {
		child, err := s.Reaper.Start(worker.apply(s.Command, s.Stdin))
		if err != nil {
			return children, err
		}
		children = append(children, child)
	}
	return children, nil
}

// Observe is the backstop: it takes a write that a forked worker has made. If the
// preloads had read that variable, it says so, and later starts are cold.
func (s *Starter) Observe(write Write) {
	if s.template == nil || !readOnImport(write.Name, s.template.Reads) ||
		slices.ContainsFunc(s.lost, func(w Write) bool { return w.Name == write.Name }) {
		return
	}
	s.lost = append(s.lost, write)
	later := "Later starts of this script will be cold"
	if err := s.lessons.add(write); err != nil {
		later = "Pass --preload none to start cold"
	}
	s.Notify(fmt.Sprintf("WARNING: %s changed %s after the preloads had read it, so the change may have NO EFFECT in this attempt. %s; %s",
		strings.TrimPrefix(write.Where, s.Command.Dir+"/"), write.Name, later, write.advice()))
}

// Template returns the template's process id, or 0 if there is none.
func (s *Starter) Template() int {
	if s.template == nil {
		return 0
	}
	return s.template.child.PID
}

// Close ends the template, if there is one.
func (s *Starter) Close() {
	if s.template != nil {
		s.template.close()
		s.template = nil
	}
}
