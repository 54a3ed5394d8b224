package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/supervise/cause"
)

// A scheduler that takes a node back sends SIGTERM to ranks and agent alike.
// preemptionLag lets the agent report its own first, so that no rank is blamed.
const preemptionLag = 100 * time.Millisecond

// interactive reports whether the process has our stdin. It may then be in a
// debugger after an exception, so only its exit counts.
func (r *run) interactive() bool { return r.App.Processes() == 1 }

func (r *run) account(k *rank) cause.Account {
	account := cause.Account{Raise: k.raise, Printed: k.printed, Stopped: k.stopped}
	if p := k.python; p != nil {
		recent := time.Since(p.spoke) < recently
		// A wrapper passes Python's code on, or fails soon after it. Otherwise it has survived the exception.
		if account.Raise == nil && (recent || k.child.Exited() && k.child.Wait().Code == 1) {
			account.Inner = p.raise
		}
		if p.waiting || p.exiting && (recent || k.stage != "") {
			account.InFlight = p.inFlight
		}
		account.AfterCollective = p.answers && (recent || p.own)
	}
	account.Stdout, account.Stderr = k.output.Tails()
	return account
}

func (r *run) judge(k *rank) {
	if k.judged {
		return
	}
	k.judged = true
	exit := k.child.Wait()
	// Only Slurm signals every process, so only there may a handler have exited with 0 already.
	if (exit.Code == 128+int(syscall.SIGTERM) || exit.Code == 0 && r.Granted > 0) && !k.stopped && time.Since(r.lagged) > preemptionLag {
		time.Sleep(preemptionLag)
		r.lagged = time.Now()
	}
	if exit.Code == 0 {
		r.weighSuccess(k)
	}
	account := r.account(k)
	account.Exit, account.KernelKilled = &exit, exit.Signal != 0 && memory.KernelKills() > r.kernelKills
	if r.interactive() && exit.Code == 0 && k.raise != nil && k.raise.Origin != cause.Hidden {
		account.Raise = nil
	}
	evidence := account.Evidence()
	if r.send(k, evidence); evidence.Kind == cause.CleanExit {
		r.finished++
		r.desk.Left(slices.Index(r.ranks, k), true)
	} else if r.warning != "" {
		go func() { // a wrapper's child may still be saving
			if r.reaper.Await(func(info process.Info) bool { return info.Session == k.child.PID }, r.over) {
				r.desk.Left(slices.Index(r.ranks, k), false)
			}
		}()
	}
}

// weighSuccess decides whether a rank that has exited with code 0 has finished, or has only stopped when asked to.
// A wrong "finished" would lose the rest of its work, so one that may have heeded a warning has stopped.
func (r *run) weighSuccess(k *rank) {
	if p := k.python; p != nil && p.savedSince && time.Since(p.spoke) < recently && r.stopped.IsZero() {
		k.stopped, k.heeded = true, true
		r.preempted(syscall.SIGTERM, "a rank")
	}
	if r.warning != "" || r.toldToLeave.Load() {
		unmoved := k.deaf && !k.heeded && !r.desk.ToldToStop(slices.Index(r.ranks, k))
		k.stopped = (k.stopped || r.toldToLeave.Load()) && !unmoved
	}
}

func (r *run) send(k *rank, e cause.Evidence) {
	r.reports.Send(coordinator.Report{Evidence: new(r.sign(k, e))})
}

// sign returns the evidence as the rank's.
func (r *run) sign(k *rank, e cause.Evidence) cause.Evidence {
	f := &e.Failure
	f.Role, f.Replica, f.Rank, f.Attempt, f.Hostname = r.role.Name, r.Replica, &k.number, r.number, r.hostname
	return e
}

// enforce ends a replica that is over its memory limit, and blames its largest rank.
func (r *run) enforce(over excess) {
	k := r.rankWith(over.branch)
	if k == nil || k.judged {
		k = r.ranks[slices.IndexFunc(r.ranks, func(k *rank) bool { return !k.judged })]
	}
	if !k.stopped {
		e := cause.Evidence{Kind: cause.Killed}
		e.Failure.Output, e.Failure.Log = cause.LastOutput(k.output.Tails())
		r.describeExcess(&e.Failure, over)
		k.judged = true
		r.send(k, e)
	}
	r.kill()
}
