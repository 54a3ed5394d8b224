// Package supervise runs the processes of one replica, be they a job's ranks, a pool's actors or a set-up command. It
// starts them warm or cold, records their output, watches their memory, stops them with a grace period, sweeps up
// their descendants, and says how they ended. When to do each of these is for its callers to decide.
package supervise

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/supervise/warm"
)

// A Supervisor is the parent of a replica's processes. It is safe for concurrent use.
type Supervisor struct {
	Reaper   *process.Reaper
	Recorder *logs.Recorder
	// Hurry ends when grace periods no longer apply.
	Hurry context.Context
	// IsPython reports whether a process is a Python interpreter with Corral's hook.
	IsPython func(pid int) bool
	// Notify tells the user.
	Notify func(text string)

	mu sync.Mutex
	// processes holds all that have been started and not yet disowned.
	processes []*Process
	nextKill  *killBatch
	// killing is held while a batch is being killed.
	killing sync.Mutex
}

// A Launch is what the processes that start together have in common.
type Launch struct {
	// Command is the cold start. Its Files become descriptors 3 and up.
	Command process.Command
	// Template, if set, is a template of Command to fork from.
	Template *warm.Template
	// Stdin is /dev/null if nil. A fork keeps the stdin of its template.
	Stdin *os.File
	// Attempt selects the logs, together with each worker's Rank.
	Attempt int
}

// A Worker is what sets one process of a Launch apart.
type Worker struct {
	Rank int
	// Env and Args are added to those of the command.
	Env  process.Env
	Args []string
	// Marker, if set, names a variable in Env whose value is unique to this worker. Descendants inherit it, so it
	// identifies a daemon that has left both its parent and its session.
	Marker string
	// MemoryLimitMB, if set, is a limit on this process and its descendants, for WatchMemory to check.
	MemoryLimitMB int
	// BeforeStart, if set, gets the output before the process can write to it.
	BeforeStart func(*logs.Capture)
}

// A Process is a worker that has been started. Close it once its descendants are gone.
type Process struct {
	*process.Child
	Output *logs.Capture
	// Template is what it was forked from, or nil after a cold start.
	Template *warm.Template

	supervisor *Supervisor
	// marker is the NAME=value entry of Worker.Marker.
	marker        string
	memoryLimitMB int
	// kernelKills is the kernel's count of out-of-memory kills when the process started.
	kernelKills int
	// unmetered is guarded by the supervisor's lock.
	unmetered bool
}

// Start starts the workers: forked if the launch has a template that works, and cold otherwise. After an error, it
// returns the processes that did start.
func (s *Supervisor) Start(launch Launch, workers ...Worker) ([]*Process, error) {
	var processes []*Process
	kernelKills := memory.KernelKills()
	for _, worker := range workers {
		output, err := s.Recorder.Capture(launch.Attempt, worker.Rank)
		if err != nil {
			closeAll(processes)
			return nil, err
		}
		if worker.BeforeStart != nil {
			worker.BeforeStart(output)
		}
		p := &Process{Output: output, supervisor: s, memoryLimitMB: worker.MemoryLimitMB, kernelKills: kernelKills}
		if worker.Marker != "" {
			p.marker = worker.Marker + "=" + worker.Env[worker.Marker]
		}
		processes = append(processes, p)
	}
	var err error
	if !s.fork(launch.Template, workers, processes) {
		processes, err = s.startCold(launch, workers, processes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = append(s.processes, processes...)
	return processes, err
}

// StartOne is Start for a single worker.
func (s *Supervisor) StartOne(launch Launch, worker Worker) (*Process, error) {
	processes, err := s.Start(launch, worker)
	if err != nil {
		return nil, err
	}
	return processes[0], nil
}

// fork reports whether it has started the processes from the template.
func (s *Supervisor) fork(template *warm.Template, workers []Worker, processes []*Process) bool {
	if template == nil {
		return false
	}
	requests := make([]warm.Request, len(workers))
	for i, p := range processes {
		requests[i] = warm.Request{
			Env: workers[i].Env, Args: workers[i].Args,
			Files: []*os.File{p.Output.Stdout, p.Output.Stderr}, Descriptors: []int{1, 2},
		}
	}
	children, err := template.Fork(requests...)
	if err != nil {
		s.Notify("cold start: " + err.Error())
		return false
	}
	for i, p := range processes {
		p.Child, p.Template = children[i], template
	}
	return true
}

func (s *Supervisor) startCold(launch Launch, workers []Worker, processes []*Process) (started []*Process, err error) {
	common, env := launch.Command, process.ParseEnv(launch.Command.Env)
	for i, p := range processes {
		p.Child, err = s.Reaper.Start(process.Command{
			Path: common.Path, Dir: common.Dir, DiesWithParent: true,
			Argv:  slices.Concat(common.Argv, workers[i].Args),
			Env:   env.With(workers[i].Env).List(),
			Files: append([]*os.File{launch.Stdin, p.Output.Stdout, p.Output.Stderr}, common.Files...),
		})
		if err != nil {
			closeAll(processes[i:])
			return processes[:i], err
		}
	}
	return processes, nil
}

func closeAll(processes []*Process) {
	for _, p := range processes {
		p.Close()
	}
}

// Close stores the rest of the process's output, and disowns it.
func (p *Process) Close() {
	p.Output.Close()
	p.Disown()
}

// Disown has the supervisor forget the process, so that any daemons which it has left have no owner.
func (p *Process) Disown() {
	s := p.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = slices.DeleteFunc(s.processes, func(other *Process) bool { return other == p })
}

// Account returns what the process has shown so far, apart from any exit. The caller adds what else it knows.
func (p *Process) Account() (account cause.Account) {
	account.Stdout, account.Stderr = p.Output.Tails()
	return account
}

// FinalAccount waits for the process to exit, and returns its Account with the exit.
func (p *Process) FinalAccount() cause.Account {
	exit := p.Wait()
	account := p.Account()
	account.Exit, account.KernelKilled = &exit, exit.Signal != 0 && memory.KernelKills() > p.kernelKills
	return account
}
