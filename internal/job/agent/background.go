package agent

import (
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/stacks"
)

const (
	// A thread that uses less than one part in idleShare of a core does no work of its own.
	idleShare = 10
	// A main thread that waits for a GPU is nearly always on one line, so it takes many samples to see it move.
	samplesPerTimeout = 2000
	shortestSampling  = 10 * time.Millisecond
)

// filters are programs that only pass on another's output.
var filters = []string{"tee", "ts", "grep", "sed", "awk"}

// A background tells a rank's own output from that of a thread which only shows that the process is alive, as
// a heartbeat or a progress bar's does. Such output is progress only while some rank's main thread moves.
type background struct {
	// These are as of the last pulse, at looked.
	processes        map[int]activity
	written          int64
	idleWrote        bool
	looked, progress time.Time
	// moved is closed once a main thread has. It is nil unless they are being sampled, which stop ends.
	moved, stop chan struct{}
}

// An activity is what a process had done when it was last looked at.
type activity struct {
	cpu     time.Duration
	threads map[int]process.Thread
}

// outputIsProgress reports whether what the ranks have written since the last pulse is a sign of work.
func (r *run) outputIsProgress() bool {
	b, written := &r.background, r.recorder.Written()
	more := written - b.written
	b.written = written
	limit := time.Duration(r.role.HangTimeout)
	if more == 0 || limit == 0 {
		return more > 0
	}
	all := r.reaper.Descendants(r.owns)
	pythons := r.mainPythons(all)
	idle, other := b.writers(all, pythons)
	// A write can be counted a pulse before its output arrives.
	progress := other || !idle && !b.idleWrote
	b.idleWrote = idle
	select {
	case <-b.moved:
		progress = true
	default:
	}
	if !progress && b.moved == nil && time.Since(b.progress) > limit/4 {
		b.moved, b.stop = make(chan struct{}), make(chan struct{})
		go r.awaitMove(pythons, b.moved, b.stop)
	}
	return progress
}

// rest notes progress, and ends any sampling.
func (b *background) rest() {
	if b.stop != nil {
		close(b.stop)
	}
	b.progress, b.moved, b.stop = time.Now(), nil, nil
}

// mainPythons returns the Python processes that are ranks, or that their wrappers have started.
func (r *run) mainPythons(all []process.Info) []process.Info {
	helpers := r.helpers(all)
	return slices.DeleteFunc(slices.Clone(all), func(info process.Info) bool { return helpers[info.PID] || !r.sampler.IsPython(info.PID) })
}

// writers reports who has written anything since it was last called: a Python process's idle thread, or any other.
func (b *background) writers(all, pythons []process.Info) (idle, other bool) {
	const tick = 10 * time.Millisecond // in which CPU time is counted
	earlier, idleCPU := b.processes, time.Since(b.looked)/idleShare+tick
	b.processes, b.looked = map[int]activity{}, time.Now()
	for _, info := range all {
		python := indexOf(pythons, info) >= 0
		before, now := earlier[info.PID], activity{info.CPU, map[int]process.Thread{}}
		b.processes[info.PID] = now
		for _, thread := range process.Threads(info.PID) {
			now.threads[thread.ID] = thread
			switch last := before.threads[thread.ID]; {
			case thread.Written == last.Written:
			case python && thread.ID == info.PID && b.moved != nil: // it writes its samples, so awaitMove looks
			case python && thread.ID != info.PID && thread.CPU-last.CPU <= idleCPU:
				idle = true
			case slices.Contains(filters, process.Name(info.PID)) && thread.CPU-last.CPU <= idleCPU:
			default:
				other = true
			}
		}
		for id := range before.threads { // one that has ended, as a timer's does, has taken its account with it
			if _, lives := now.threads[id]; !lives && python && now.cpu-before.cpu <= idleCPU {
				idle = true
			}
		}
	}
	return idle, other
}

// awaitMove closes moved when one of the processes' main threads writes, is seen elsewhere, or waits for other threads' work.
func (r *run) awaitMove(pythons []process.Info, moved chan<- struct{}, stop <-chan struct{}) {
	first, written := map[int][]string{}, map[int]int64{}
	for ticks := time.Tick(max(time.Duration(r.role.HangTimeout)/samplesPerTimeout, shortestSampling)); ; {
		for _, info := range pythons {
			last, seen := written[info.PID]
			wrote := seen && process.WrittenBy(info.PID, info.PID) != last
			frames := r.sampler.Sample([]process.Info{info}, false).Frames
			if written[info.PID] = process.WrittenBy(info.PID, info.PID); !seen {
				first[info.PID] = frames
			}
			if wrote || !slices.Equal(frames, first[info.PID]) || stacks.Delegates(frames) {
				close(moved)
				return
			}
		}
		select {
		case <-stop:
			return
		case <-r.over:
			return
		case <-ticks:
		}
	}
}
