package agent

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/supervise/cause"
)

// finalising is the stage of an exit that follows the atexit handlers, as corral._rank.exits names it.
const finalising = "finalising"

// A rank that is exiting by itself may be the cause of the failure, and only its own exit code can show that. So
// SIGTERM is held back from it for a while.
const (
	// joinDelay applies after it has raised, when it waits for threads that may never end.
	joinDelay = time.Second
	// exitDelay applies while its exit handlers run.
	exitDelay = 5 * time.Second
	// idleDelay is how long a rank that is finalising may use no CPU. On a busy node, finalising can outlast exitDelay.
	idleDelay = time.Second
)

// askToStop makes should_stop true, and sends the warning's own signal to the ranks that handle it. The other ranks get
// SIGTERM from terminate.
func (a *attempt) askToStop() {
	a.readEvents()
	for _, k := range a.ranks {
		// From now on, an exit with code 0 does not show that the rank has finished.
		k.stopped = k.stopped || !k.Exited() && k.signalDelay(a.role.GracePeriod()) == 0
	}
	a.api.AskToStop()
	signal := unix.SignalNum(string(a.warning))
	if signal != syscall.SIGUSR1 && signal != syscall.SIGUSR2 {
		return
	}
	all := a.group.List()
	for _, k := range a.ranks {
		if tree := k.treeIn(all); a.signalHandlers(tree, signal) {
			a.group.MarkWarned(tree...)
		}
	}
}

// terminate sends SIGTERM to the processes that have not had it. If it has held any back, it says when to call again.
func (a *attempt) terminate() (again <-chan time.Time) {
	a.readEvents()
	a.readTracebacks()
	var helpers map[int]bool
	if a.warning != "" {
		helpers = a.supervisor.Helpers(a.group.List())
	}
	var next time.Duration
	signalled := a.group.Terminate(func(info process.Info) bool {
		if left := a.delayLeft(info); left > 0 {
			next = min(cmp.Or(next, left), left)
			return false
		}
		return !helpers[info.PID]
	})
	for _, info := range signalled {
		if k := a.rankWith(info.PID); k != nil {
			notices := func(info process.Info) bool { return !info.IgnoresTerm }
			noticed := slices.ContainsFunc(k.treeIn(signalled), notices)
			k.stopped, k.ignoredWarning = true, k.ignoredWarning || !noticed
		}
		if a.warning == "" && a.api.Shielded(info.PID) { // only should_stop keeps SIGTERM from ending it
			_ = syscall.Kill(info.PID, syscall.SIGKILL)
		}
	}
	if next > 0 {
		return time.After(next)
	}
	return nil
}

// delayLeft returns for how much longer SIGTERM is held back from a process, if the result is positive.
func (a *attempt) delayLeft(info process.Info) time.Duration {
	k := a.rankWith(info.Branch)
	if k == nil {
		return 0
	}
	delay := k.signalDelay(a.role.GracePeriod())
	if delay == 0 {
		return 0
	}
	if k.stage == finalising && info.PID == k.PID && info.CPU > k.exitCPU {
		k.exitCPU, k.busyUntil = info.CPU, time.Now().Add(idleDelay)
	}
	return max(delay-time.Since(a.stopped), time.Until(k.busyUntil))
}

// signalDelay returns for how long SIGTERM is held back from the rank: at most half of the grace period.
func (k *rank) signalDelay(grace time.Duration) time.Duration {
	switch {
	case k.raise == nil && k.stage == "", k.raise != nil && k.raise.Kind().Symptom():
		return 0
	case k.stage == "":
		return min(joinDelay, grace/2)
	default:
		return min(exitDelay, grace/2)
	}
}

// readTracebacks looks on stderr for the exceptions of interpreters behind a wrapper that cannot report them, as with
// python -I. It must run before Corral's signal adds a traceback of its own.
func (a *attempt) readTracebacks() {
	if !a.wrapped() {
		return
	}
	for _, k := range a.ranks {
		if _, stderr := k.Output.Tails(); !k.stopped && !k.reported && time.Since(stderr.Written) < exitDelay {
			k.printed = cause.FindTraceback(stderr.Lines)
		}
	}
}

func (a *attempt) kill() {
	for _, k := range a.ranks {
		k.stopped = k.stopped || !k.Exited()
	}
	a.group.Kill()
}
