package agent

import (
	"cmp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/internal/supervise/warm"
)

const (
	// recently is how long what a process has said is taken to explain what follows.
	recently = 10 * time.Second
	// stuckAfter is how long a rank waits in a collective, with a fatal exception in flight, before its peers are looked at.
	stuckAfter = 2 * time.Second
)

// A python is what one Python process of a rank has said: the rank itself, or one behind its wrapper.
type python struct {
	rank *rank
	// own says that its end is the rank's: it is the rank's first process, or that is its proxy.
	own bool
	// detail qualifies its next message.
	detail string
	spoke  time.Time
	// raise has ended it, and inFlight is what it was handling when it last entered a collective or began to exit.
	raise, inFlight *cause.Raise
	entered         time.Time
	// waiting says that it is still in that collective.
	waiting, exiting bool
	// answers says that it began to exit just after a collective.
	answers bool
	// terminated says that its handler has taken a SIGTERM that was not ours, and savedSince that it has then saved.
	terminated, savedSince bool
}

// hasJustShared reports whether it has just told its peers of the exception in inFlight.
func (p *python) hasJustShared() bool { return p.inFlight != nil && time.Since(p.entered) < stuckAfter }

func (r *run) readInbox() {
	for _, m := range r.inbox.drain() {
		p := r.sender(m)
		switch {
		case r.hearOfSaves(m) && p != nil:
			p.savedSince = p.terminated
		case m.kind == "write":
			r.starter.Observe(m.pid, r.writeOf(m))
		case m.kind == "terminated" && r.stopped.IsZero():
			r.preempted(syscall.SIGTERM, "a rank")
		case p == nil || p.rank.judged:
		case m.kind == "from":
			p.detail = m.fields[1]
		case m.kind == "signalled":
			r.hearOfSignal(m, p)
		case p.rank.stopped:
		case m.kind == "stage" && p.own:
			if p.rank.stage = m.fields[0]; p.rank.stage == finalising {
				r.finalising.Store(m.pid, true)
			}
		case m.kind == "survived":
			p.waiting = false
		case m.kind == "answers":
			if p.answers, p.rank.python = true, p; p.hasJustShared() {
				p.exiting, p.inFlight.Origin = true, cause.Caught
			}
		case m.kind == "raise" || m.kind == "waits" || m.kind == "exits":
			r.hearOfException(m, p)
		}
		if p != nil {
			p.spoke = time.Now()
		}
	}
}

// sender returns who has sent a message, or nil for a process that does not speak for a rank.
func (r *run) sender(m message) *python {
	if p := r.pythons[m.pid]; p != nil {
		return p
	}
	k := cmp.Or(r.rankWith(m.pid), r.rankWith(r.reaper.ProxyOf(m.pid)))
	own := k != nil
	if k == nil && m.kind == "from" && r.wrapped() {
		// It names its place, since it may be gone from the tree by now.
		if place, err := strconv.Atoi(m.fields[0]); err == nil && 0 <= place && place < len(r.ranks) {
			k = r.ranks[place]
		}
	}
	if k != nil {
		r.pythons[m.pid] = &python{rank: k, own: own}
	}
	return r.pythons[m.pid]
}

func (a *agent) writeOf(m message) warm.Write {
	return warm.Write{Name: m.fields[0], How: m.fields[1], Where: m.fields[2], Value: a.secrets.Mask(m.fields[3])}
}

func (r *run) hearOfException(m message, p *python) {
	k := p.rank
	raise := &cause.Raise{Type: m.fields[0], Location: m.fields[1], Message: r.secrets.Mask(m.fields[2]), Origin: cause.Origin(p.detail)}
	switch k.python = p; {
	case m.kind == "waits":
		p.inFlight, p.entered, p.waiting = raise, time.Now(), true
		return
	case m.kind == "exits" && raise.Origin != cause.Fatal:
		p.inFlight, p.exiting = raise, true
		return
	case m.kind == "exits":
		raise.Origin = cause.Hidden
	case raise.Origin == cause.Shared && p.hasJustShared():
		raise, p.inFlight.Origin = p.inFlight, cause.Caught
	}
	if p.raise = raise; p.own {
		if k.raise = raise; !r.interactive() {
			r.send(k, r.account(k).Evidence())
		}
	}
}

// hearOfSignal takes word that a handler has run. Unless it is inert, the rank's exit no longer means that it has finished.
func (r *run) hearOfSignal(m message, p *python) {
	k, inert := p.rank, m.fields[1] == "inert"
	fromOutside := m.fields[0] == "SIGTERM" && r.stopped.IsZero() && !k.stopped
	switch {
	case !p.own:
		k.heeded = k.heeded || !inert && !r.stopped.IsZero()
		if fromOutside && !inert && !r.hasOwnTimeout(k) {
			p.terminated, k.python = true, p
		}
	case inert:
		k.deaf = k.deaf || m.fields[0] == "SIGTERM" || !r.stopped.IsZero()
	case !fromOutside:
		k.heeded = k.heeded || !r.stopped.IsZero()
	case k.stage == "" && k.raise == nil:
		k.heeded, k.stopped = true, true
		r.warned = append(r.warned, process.Info{PID: m.pid}) // a second signal could break into its save
		r.preempted(syscall.SIGTERM, "a rank")
	}
}

// hasOwnTimeout reports whether a rank's wrapper runs timeout(1), whose SIGTERM is one that the user has asked for.
func (r *run) hasOwnTimeout(k *rank) bool {
	return slices.ContainsFunc(treeOf(k, r.reaper.Descendants(r.owns)), func(info process.Info) bool {
		return process.Name(info.PID) == "timeout"
	})
}

// reportStuck tells of a rank that cannot raise its exception, since it waits for peers that may never come.
func (r *run) reportStuck(k *rank) {
	p := k.python
	if p == nil || k.stopped || k.judged || p.raise != nil || !p.waiting || time.Since(p.entered) < stuckAfter {
		return
	}
	if p.inFlight.Origin == cause.Fatal && !p.inFlight.Kind().Symptom() {
		evidence := r.sign(k, r.account(k).Evidence())
		r.reports.Send(coordinator.Report{Stuck: &evidence})
	}
}
