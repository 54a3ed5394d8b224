// Package warm starts a replica's processes: forked from a Python template that
// has done the heavy imports where that is safe, and cold otherwise.
package warm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

// EditionVariable tells apart the programs that one script loads and runs, so that what is learned of one is not held against all.
const EditionVariable = "CORRAL_EDITION"

const (
	// mostTemplates bounds the memory that a wrapper can cost by running many different commands.
	mostTemplates = 16
	// longestLoad is how long a template's imports count as progress.
	longestLoad = 10 * time.Minute
)

// A Starter starts the attempts of one replica. Prepare, Start, Expect and Close must not overlap; the rest may.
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
	// Notify tells the user, and Abort fails the job.
	Notify func(text string)
	Abort  func(error)

	// direct is the role's own command, if that is Python. Any other is a wrapper, whose interpreters come to the listener.
	direct    *program
	listener  io.Closer
	stopLoads context.CancelFunc

	mu       sync.Mutex
	attempt  int
	programs []*program
	// sessions holds those of the scans and templates that have been started.
	sessions map[int]*process.Child
	// forks maps this attempt's workers to what they were forked from.
	forks      map[int]*program
	lastForked *program
	// lost holds the writes that came too late for a template, by its program's key.
	lost map[string][]Write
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

func (w Worker) request() request {
	return request{Env: w.Env, Args: w.Args, Descriptors: []int{1, 2}, files: []*os.File{w.Output.Stdout, w.Output.Stderr}}
}

// Prepare decides between warm and cold, and says which. It does nothing while
// its last decision holds. Call it with no worker running.
func (s *Starter) Prepare(ctx context.Context, attempt int) {
	s.mu.Lock()
	if s.sessions == nil {
		s.sessions, s.lost = map[int]*process.Child{}, map[string][]Write{}
	}
	unused := slices.DeleteFunc(slices.Clone(s.programs), func(p *program) bool { return !p.isReady() || p.attempt >= s.attempt })
	s.attempt, s.forks, s.lastForked = attempt, map[int]*program{}, nil
	s.mu.Unlock()
	if python, isPython := pycmd.Parse(s.Role.Entrypoint, s.Role.Args); isPython {
		s.direct = s.programFor(ctx, s.Command, python, "")
		return
	}
	for _, p := range unused {
		s.retire(p)
	}
}

// programFor returns the decision that holds for a command, and makes it if there is none.
// unlike names what a wrapper has changed about the process that no fork could take on, if anything.
func (s *Starter) programFor(ctx context.Context, command process.Command, python pycmd.Command, unlike string) *program {
	key, env := fmt.Sprintf("%q %q %q %q", command.Path, command.Argv, command.Dir, unlike), process.ParseEnv(command.Env)
	for {
		s.mu.Lock()
		i := slices.IndexFunc(s.programs, func(p *program) bool { return p.key == key && (!p.isReady() || p.suits(env)) })
		if i < 0 {
			p := &program{
				starter: s, key: key, command: command, python: python, unlike: unlike,
				attempt: s.attempt, began: time.Now(), ready: make(chan struct{}),
			}
			s.programs = append(s.programs, p)
			lost := s.lost[key]
			s.mu.Unlock()
			if p.decide(ctx, lost); ctx.Err() != nil {
				s.retire(p)
			}
			return p
		}
		p := s.programs[i]
		p.attempt = s.attempt
		s.mu.Unlock()
		<-p.ready
		if p.outdated() {
			s.retire(p)
		} else if p.suits(env) {
			return p
		}
	}
}

func (s *Starter) retire(p *program) {
	s.mu.Lock()
	s.programs = slices.DeleteFunc(s.programs, func(other *program) bool { return other == p })
	s.mu.Unlock()
	if p.template != nil {
		p.template.close()
	}
}

// startOwn starts a scan or a template, so that Owns knows it from its first moment.
func (s *Starter) startOwn(command process.Command) (*process.Child, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.sessions, func(_ int, child *process.Child) bool { return child.Exited() })
	child, err := s.Reaper.Start(command)
	if err == nil {
		s.sessions[child.PID] = child
	}
	return child, err
}

// Owns reports whether a session is that of a template or a scan, which belong to no attempt.
func (s *Starter) Owns(session int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	child := s.sessions[session]
	return child != nil && !child.Exited()
}

// Templates returns the process ids of those that are ready.
func (s *Starter) Templates() (pids []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.programs {
		if p.isReady() && p.template != nil {
			pids = append(pids, p.template.child.PID)
		}
	}
	return pids
}

// Loading reports whether ranks are waiting for a template's imports, and so are silent without being hung.
func (s *Starter) Loading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.programs, func(p *program) bool { return !p.isReady() && time.Since(p.began) < longestLoad })
}

// Expect says that the attempt is ending, and that another of so many workers is likely. It only saves time.
func (s *Starter) Expect(workers int) {
	if s.direct != nil && s.direct.template != nil {
		s.direct.template.forecast(workers)
	}
}

// Start starts the workers. After an error, it returns those that did start.
func (s *Starter) Start(workers []Worker) ([]*process.Child, error) {
	if s.direct != nil && s.direct.template != nil {
		var requests []request
		for _, worker := range workers {
			requests = append(requests, worker.request())
		}
		if children := s.fork(s.direct, requests); children != nil {
			return children, nil
		}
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

// fork returns nil if the workers must start cold after all.
func (s *Starter) fork(p *program, requests []request) []*process.Child {
	s.mu.Lock()
	s.lastForked = p
	s.mu.Unlock()
	children, err := p.template.fork(requests)
	if err != nil {
		s.retire(p)
		s.Notify(fmt.Sprintf("cold start: the template could not fork: %v", err))
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, child := range children {
		s.forks[child.PID] = p
	}
	return children
}

// Observe is the backstop: it takes a write that a forked worker has made. If the
// preloads had read that variable, it says so, and later starts do without them.
func (s *Starter) Observe(pid int, write Write) {
	s.mu.Lock()
	p := cmp.Or(s.forks[pid], s.lastForked) // a worker has children too
	fresh := p != nil && p.template.tooLate(write) && !slices.ContainsFunc(s.lost[p.key], func(w Write) bool { return w.Name == write.Name })
	if fresh {
		s.lost[p.key] = append(s.lost[p.key], write)
	}
	s.mu.Unlock()
	if !fresh {
		return
	}
	p.spoiled.Store(true)
	later := "Later starts of this script will not preload what reads it"
	if err := p.lessons.add(write); err != nil {
		later = "Pass --preload none to start cold"
	}
	s.Notify(fmt.Sprintf("WARNING: %s changed %s after the preloads had read it, so the change may have NO EFFECT in this attempt. %s; %s",
		strings.TrimPrefix(write.Where, s.Command.Dir+"/"), write.Name, later, write.advice()))
}

// Close ends the templates.
func (s *Starter) Close() {
	if s.listener != nil {
		_ = s.listener.Close()
		s.stopLoads()
	}
	s.mu.Lock()
	programs := slices.Clone(s.programs)
	s.mu.Unlock()
	for _, p := range programs {
		<-p.ready
		s.retire(p)
	}
}
