package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/reexec"
	"github.com/corral-ml/corral/internal/job/agent"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

// A team is the agents under one keeper.
type team struct {
	*Keeper
	host, bind    string
	life, granted int
	// partial says that it is one node's share of the job.
	partial bool
	// locks go to each agent.
	locks []*os.File
	// aborts brings failures that the keeper has seen and its agents cannot.
	aborts <-chan *spec.Failure

	sockets string
	agents  []*agentProcess
	exits   chan *agentProcess
}

type agentProcess struct {
	task         jobdir.Task
	child        *process.Child
	instructions *wire.Sender[agent.Instruction]
}

// run starts an agent for each task, and returns when none of their processes is left.
func (t *team) run(tasks []jobdir.Task) (err error) {
	if t.reaper == nil {
		if t.reaper, err = process.NewReaper(); err != nil {
			return err
		}
	}
	if t.sockets, err = home.SocketFolder(); err != nil {
		return err
	}
	defer home.Remove(t.sockets)
	defer t.reaper.Kill(process.All)
	t.exits = make(chan *agentProcess)
	tasks, reserve := t.Muster(tasks)
	defer reserve.Close()
	for _, task := range tasks {
		if err := t.start(task); err != nil {
			return fmt.Errorf("start an agent: %w", err)
		}
	}
	t.watch(reserve)
	return nil
}

// configure returns an agent's config, and the locks that it must hold.
func (t *team) configure(task jobdir.Task, socket string) (agent.Config, []*os.File) {
	record, locks := t.Record, slices.Clone(t.locks)
	config := agent.Config{
		JobID: record.Handle.ID, App: record.App, Role: task.Role, Replica: task.Replica, Env: process.Env{},
		Host: t.host, Bind: t.bind, KeyFile: t.Dir.Key(), AddressFile: t.Dir.Address(t.life), JournalFile: t.Dir.Journal(t.life),
		Socket: socket, WorkDir: record.Dir, LogDir: t.Dir.LogDir(record), SDKDir: record.SDKDir, CacheDir: record.CacheDir,
		Fleeting:  record.Request.Ephemeral,
		OwnKeeper: t.partial, Granted: t.granted, Input: record.Input, MaxLog: record.MaxLog(), SavesFile: t.Dir.Saves(),
		Run: checkpoint.Location(record.Job, record.App.Roles[task.Role].Checkpoints, cmp.Or(record.Request.StorageRoot, record.Dir)),
	}
	for life := range t.life {
		config.PastJournals = append(config.PastJournals, t.Dir.Journal(life))
	}
	if record.Request.Workspace != nil {
		config.CodeDir = t.Dir.Code()
	}
	// On a node, the scheduler has assigned the GPUs.
	if _, stated := record.App.Roles[task.Role].Resource.StatedGPU(); stated && record.Request.AssignGPUs && len(record.Request.Tasks) == 0 {
		var names []string
		for _, claim := range t.GPUs(task) {
			names, locks = append(names, claim.Name), append(locks, claim.File)
		}
		config.Env[gpu.VisibleVariable] = strings.Join(names, ",")
		config.Env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID" // nvidia-smi's order
	}
	config.Locks = len(locks)
	return config, locks
}

func (t *team) start(task jobdir.Task) error {
	config, locks := t.configure(task, filepath.Join(t.sockets, strconv.Itoa(len(t.agents))))
	// The arguments are only for people who read ps.
	path, argv, err := reexec.Command(agent.Mode, fmt.Sprintf("%s/%s/%d", config.JobID, config.App.Roles[task.Role].Name, task.Replica))
	if err != nil {
		return err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	child, err := t.reaper.Start(process.Command{
		Path: path, Argv: argv, Env: os.Environ(), Files: append([]*os.File{os.Stdin, os.Stdout, os.Stderr, theirs}, locks...),
	})
	if err = errors.Join(err, theirs.Close()); err != nil {
		return err
	}
	started := &agentProcess{task: task, child: child, instructions: wire.NewSender[agent.Instruction](ours)}
	started.instructions.Send(agent.Instruction{Config: &config})
	t.agents = append(t.agents, started)
	go t.keepAwake(started)
	go func() {
		child.Wait()
		t.exits <- started
	}()
	return nil
}

// watch returns when every agent has exited, or is taken to be stuck.
func (t *team) watch(reserve *Reserve) {
	var stuck <-chan time.Time
	cancelled, forced := t.Cancelled.Done(), t.Forced.Done()
	for running := len(t.agents); running > 0; {
		select {
		case <-cancelled:
			cancelled = nil
			t.End(spec.Cancelled, nil)
			t.instruct(agent.Instruction{Forward: &coordinator.Report{Cancel: true}})
		case <-forced:
			forced = nil
			t.instruct(agent.Instruction{Hurry: true})
		case failure := <-t.aborts:
			t.instruct(agent.Instruction{Forward: &coordinator.Report{Abort: failure}})
		case received := <-t.userSignals:
			t.instruct(agent.Instruction{Signal: unix.SignalName(received.(syscall.Signal))})
			continue
		case task := <-reserve.Ready:
			if err := t.start(task); err != nil {
				log.Printf("start an agent: %v", err)
			} else {
				running++
			}
			continue
		case gone := <-t.exits:
			running--
			if !t.mourn(gone, reserve) {
				continue
			}
		case <-stuck:
			return
		}
		stuck = time.After(t.Patience())
	}
}

// mourn kills what a dead agent has left and tells the others. It reports whether they are to follow.
func (t *team) mourn(gone *agentProcess, reserve *Reserve) (last bool) {
	if reserve.Replace(gone.task); gone.child.Wait().Code == 0 {
		if gone.task == (jobdir.Task{}) && t.Record.App.Elastic() { // a replica that has yet to join would wait for it
			t.instruct(agent.Instruction{Forward: &coordinator.Report{Abort: &spec.Failure{Message: "the job has ended"}}})
		}
		return gone.task == jobdir.Task{}
	}
	t.instruct(agent.Instruction{Forward: &coordinator.Report{Lost: t.Lost(gone.task, "its agent "+gone.child.Wait().String())}})
	agents := map[int]bool{}
	for _, a := range t.agents {
		agents[a.child.PID] = !a.child.Exited()
	}
	t.reaper.Kill(func(info process.Info) bool { return !agents[info.Branch] })
	return !coordinator.Expendable(t.Record.App, gone.task.Replica)
}

func (t *team) instruct(instruction agent.Instruction) {
	for _, a := range t.agents {
		a.instructions.Send(instruction)
	}
}
