package stacks

import (
	"context"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/spec"
)

// Variable names the file to which a job's Python processes write their stacks. As
// sitecustomize.py arranges, they do so on these signals, even while they are stuck in native code.
const (
	Variable         = "CORRAL_STACKS"
	mainSignal       = syscall.Signal(61)
	allThreadsSignal = syscall.Signal(62)
)

// dumpLimit ends the wait for a process that does not take the signal.
const dumpLimit = 2 * time.Second

// A Sampler takes the stacks of one replica's processes, one at a time since they share a file.
type Sampler struct {
	File string
	mu   sync.Mutex
}

// IsPython reports whether a process has Corral's hook.
func (s *Sampler) IsPython(pid int) bool {
	return process.Catches(pid, mainSignal) && process.HasOpen(pid, s.File)
}

// Sample describes a rank from its processes, given with each parent before its children.
func (s *Sampler) Sample(tree []process.Info, allThreads bool) (stack spec.Stack) {
	if len(tree) == 0 {
		return spec.Stack{Note: finished}
	}
	python := slices.IndexFunc(tree, func(info process.Info) bool { return s.IsPython(info.PID) })
	own := tree[max(python, 0)]
	if i := slices.IndexFunc(tree, func(info process.Info) bool { return info.Suspended }); i >= 0 {
		stack.Note = stoppedNote(tree[i].PID, i <= max(python, 0))
	}
	switch {
	case own.Suspended:
	case python >= 0:
		if stack.Frames, stack.Threads = parse(s.dump(own.PID, allThreads)); stack.Frames == nil && own.InIO {
			stack.Note = inIO
		} else if stack.Frames == nil && stack.Note == "" {
			stack.Note = "in no Python code, as when starting or exiting"
		}
	case stack.Note == "":
		stack.Note = "not Python, or run with python -I, -E or -S"
	}
	return stack
}

func (s *Sampler) dump(pid int, allThreads bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	signal := mainSignal
	if allThreads {
		signal = allThreadsSignal
	}
	if os.Truncate(s.File, 0) != nil || process.SignalMainThread(pid, signal) != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), dumpLimit)
	defer cancel()
	for pacer := new(poll.Pacer); pacer.Wait(ctx, false) == nil; {
		// A signal is blocked for as long as its handler runs.
		if info, err := os.Stat(s.File); err == nil && info.Size() > 0 && !process.Blocks(pid, signal) {
			break
		}
	}
	text, _ := os.ReadFile(s.File)
	return string(text)
}
