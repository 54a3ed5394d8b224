package agent

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/supervise/cause"
)

// finalising is the stage of an exit that follows the atexit handlers, as corral._rank.events names it.
const finalising = "finalising"

// A rank that is exiting unprompted may be the cause, and only its own exit code
// can show that. SIGTERM is held back from it for joinPatience after it raises, when
// it waits for threads that may never end, and for exitPatience while its handlers run. On a busy
// node, finalising takes longer: that is spared until it has used no CPU for idlePatience.
const (
	joinPatience = time.Second
	exitPatience = 5 * time.Second
	idlePatience = time.Second
)

// strayGrace is the most grace for a process that nobody is waiting for: one left
// behind by a rank that finished, or one that ignores SIGTERM.
const strayGrace = time.Second

// askToStop makes should_stop true, and sends the warning's own signal to the ranks that handle it. The rest get SIGTERM from warn.
func (r *run) askToStop() {
	r.readInbox()
	for _, k := range r.ranks {
		k.stopped = k.stopped || !k.child.Exited() && r.patience(k) == 0 // an exit with code 0 no longer means that it is done
	}
	r.desk.AskToStop()
	signal := unix.SignalNum(string(r.warning))
	if signal != syscall.SIGUSR1 && signal != syscall.SIGUSR2 {
		return
	}
	all := r.reaper.Descendants(r.owns)
	for _, k := range r.ranks {
		if listeners := r.listeners(k, all, signal); len(listeners) > 0 {
			r.warned = append(r.warned, treeOf(k, all)...)
			for _, info := range listeners {
				_ = syscall.Kill(info.PID, signal) // it may be gone already
			}
		}
	}
}

// warn sends SIGTERM to what has not had it, and says when to do so again.
func (r *run) warn() (again <-chan time.Time) {
	r.readInbox()
	r.readTracebacks()
	var next time.Duration
	var helpers map[int]bool
	if r.warning != "" {
		helpers = r.helpers(r.reaper.Descendants(r.owns))
	}
	warned := r.reaper.Terminate(func(info process.Info) bool {
		if left := r.reprieve(info); left > 0 {
			next = min(cmp.Or(next, left), left)
			return false
		}
		return r.owns(info) && indexOf(r.warned, info) < 0 && !helpers[info.PID]
	})
	for _, info := range warned {
		if k := r.rankWith(info.PID); k != nil {
			k.stopped = true
			k.deaf = k.deaf || !slices.ContainsFunc(treeOf(k, warned), func(info process.Info) bool { return !info.IgnoresTerm })
		}
		if r.warning == "" && r.desk.Shielded(info.PID) { // SIGTERM would have ended it, but for should_stop
			_ = syscall.Kill(info.PID, syscall.SIGKILL)
		}
	}
	if r.warned = append(r.warned, warned...); next > 0 {
		return time.After(next)
	}
	return nil
}

// reprieve returns how much longer SIGTERM is held back from a rank's process, if that is positive.
func (r *run) reprieve(info process.Info) time.Duration {
	k := r.rankWith(info.Branch)
	if k == nil || r.patience(k) == 0 {
		return 0
	}
	if k.stage == finalising && info.PID == k.child.PID && info.CPU > k.exitCPU {
		k.exitCPU, k.busyUntil = info.CPU, time.Now().Add(idlePatience)
	}
	return max(r.patience(k)-time.Since(r.stopped), time.Until(k.busyUntil))
}

func (r *run) patience(k *rank) time.Duration {
	switch half := r.role.GracePeriod() / 2; {
	case k.raise == nil && k.stage == "", k.raise != nil && k.raise.Kind().Symptom():
		return 0
	case k.stage == "":
		return min(joinPatience, half)
	default:
		return min(exitPatience, half)
	}
}

// readTracebacks looks for the exceptions of Python processes behind a wrapper
// that cannot report them, as with -I, before our signal adds its own.
func (r *run) readTracebacks() {
	if !r.wrapped() {
		return
	}
	for _, k := range r.ranks {
		if _, stderr := k.output.Tails(); !k.stopped && !k.judged && time.Since(stderr.Written) < exitPatience {
			k.printed = cause.FindTraceback(stderr.Lines)
		}
	}
}

func (r *run) kill() {
	for _, k := range r.ranks {
		k.stopped = k.stopped || !k.child.Exited()
	}
	r.reaper.Kill(r.owns)
}

func indexOf(list []process.Info, info process.Info) int {
	return slices.IndexFunc(list, func(other process.Info) bool { return other.PID == info.PID })
}

// sweep ends the selected processes. Those that were warned have had SIGTERM, and
// have until deadline; a shell's child may be saving a checkpoint.
func (a *agent) sweep(selected process.Selector, warned []process.Info, deadline time.Time) {
	left := a.reaper.Descendants(selected)
	var late []process.Info
	var helpers map[int]bool
	if len(left) > 0 {
		if len(warned) > 0 {
			helpers = a.helpers(left)
		}
		late = a.reaper.Terminate(func(info process.Info) bool { return selected(info) && indexOf(warned, info) < 0 && !helpers[info.PID] })
	}
	warned = slices.Concat(warned, late)
	// What counts is whether it heard: a handler often ignores a second signal.
	heeds := func(info process.Info) bool {
		if i := indexOf(warned, info); i >= 0 {
			return selected(info) && !warned[i].IgnoresTerm
		}
		return selected(info) && !info.IgnoresTerm && !helpers[info.PID]
	}
	strays := time.Now().Add(min(strayGrace, a.role.GracePeriod()))
	if deadline.IsZero() {
		deadline = strays
	} else if deadline.Before(strays) {
		strays = deadline
	}
	await := func(selected process.Selector, until time.Time) {
		ctx, cancel := context.WithDeadline(a.parent.hurried, until)
		defer cancel()
		a.reaper.Await(selected, ctx.Done())
	}
	if len(left) > 0 {
		await(heeds, deadline)
		await(selected, strays)
	}
	a.reaper.Kill(selected)
}
