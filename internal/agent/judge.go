package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/cause"
	"github.com/corral-ml/corral/internal/coordinator"
	"github.com/corral-ml/corral/internal/memory"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/warm"
)

// A scheduler that takes a node back sends SIGTERM to ranks and agent alike.
// preemptionLag lets the agent report its own first, so that no rank is blamed.
const preemptionLag = 100 * time.Millisecond

func (r *run) readInbox() {
	for _, m := range r.inbox.drain() {
		k := r.rankWith(m.pid)
		switch {
		case m.kind == "write":
			r.starter.Observe(m.pid, r.writeOf(m))
		case m.kind == "saved":
			r.reports.Send(coordinator.Report{Saved: &coordinator.Save{Key: m.fields[0], Note: m.fields[1]}})
		case m.kind == "resumes":
			r.reports.Send(coordinator.Report{Resumes: true})
		case m.kind == "terminated" && r.stopped.IsZero():
			r.preempted(syscall.SIGTERM, "a rank")
		case k == nil || k.stopped || k.judged:
		case m.kind == "stage":
			if k.stage = m.fields[0]; k.stage == finalising {
				r.finalising.Store(m.pid, true)
			}
		case m.kind == "raise":
			k.raise = &cause.Raise{Type: m.fields[0], Location: m.fields[1], Message: r.secrets.Mask(m.fields[2])}
			if !r.interactive() {
				r.send(k, r.account(k).Evidence())
			}
		}
	}
}

func (a *agent) writeOf(m message) warm.Write {
	return warm.Write{Name: m.fields[0], How: m.fields[1], Where: m.fields[2], Value: a.secrets.Mask(m.fields[3])}
}

// interactive reports whether the process has our stdin. It may then be in a
// debugger after an exception, so only its exit counts.
func (r *run) interactive() bool { return r.App.Processes() == 1 }

func (r *run) account(k *rank) cause.Account {
	account := cause.Account{Raise: k.raise, Printed: k.printed, Stopped: k.stopped}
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
	k.stopped = k.stopped || exit.Code == 0 && r.toldToLeave.Load()
	account := r.account(k)
	account.Exit, account.KernelKilled = &exit, exit.Signal != 0 && memory.KernelKills() > r.kernelKills
	if r.interactive() && exit.Code == 0 {
		account.Raise = nil
	}
	evidence := account.Evidence()
	if r.send(k, evidence); evidence.Kind == cause.CleanExit {
		r.desk.Left(slices.Index(r.ranks, k), true)
	} else if r.warning != "" {
		go func() { // a wrapper's child may still be saving
			if r.reaper.Await(func(info process.Info) bool { return info.Session == k.child.PID }, r.over) {
				r.desk.Left(slices.Index(r.ranks, k), false)
			}
		}()
	}
}

func (r *run) send(k *rank, e cause.Evidence) {
	f := &e.Failure
	f.Role, f.Replica, f.Rank, f.Attempt, f.Hostname = r.role.Name, r.Replica, &k.number, r.number, r.hostname
	r.reports.Send(coordinator.Report{Evidence: &e})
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
