package process

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"
)

// An Info describes one live descendant.
type Info struct {
	PID, Parent, Session int
	// Branch is the child of this process that it descends from, or is.
	Branch      int
	IgnoresTerm bool
	// Suspended says that a signal or a debugger has stopped it, and InIO that no signal can wake it.
	Suspended, InIO bool
	// CPU is the time that it has used, with the children that it has waited for.
	CPU  time.Duration
	dead bool
}

// A Selector picks descendants.
type Selector func(Info) bool

// All selects every descendant.
func All(Info) bool { return true }

// InSession selects the descendants in the session that a child leads.
func InSession(leader int) Selector {
	return func(info Info) bool { return info.Session == leader }
}

// Descendants returns the live descendants of this process that selected picks, each before its children.
func (r *Reaper) Descendants(selected Selector) []Info {
	if !r.reap() {
		return nil
	}
	all := listProcesses()
	r.applyGrafts(all)
	childrenOf := map[int][]Info{}
	for _, info := range all {
		childrenOf[info.Parent] = append(childrenOf[info.Parent], info)
	}
	var found []Info
	var visit func(parent, branch int)
	visit = func(parent, branch int) {
		children := childrenOf[parent]
		delete(childrenOf, parent) // the listing is not atomic, so it could hold a cycle
		for _, child := range children {
			child.Branch = cmp.Or(branch, child.PID)
			if !child.dead && selected(child) {
				found = append(found, child)
			}
			visit(child.PID, child.Branch)
		}
	}
	visit(os.Getpid(), 0)
	return found
}

// Graft makes Descendants list a child below the descendant that it runs on behalf of, while that descendant lives.
func (r *Reaper) Graft(child *Child, parent int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !child.Exited() {
		r.grafts[child.PID] = parent
	}
}

// ProxyOf returns the process that a living child has been grafted on, or 0.
func (r *Reaper) ProxyOf(pid int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.grafts[pid]
}

func (r *Reaper) applyGrafts(all []Info) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range all {
		parent, grafted := r.grafts[all[i].PID]
		if grafted && slices.ContainsFunc(all, func(info Info) bool { return info.PID == parent }) {
			all[i].Parent = parent
		}
	}
}

// Terminate sends SIGTERM to the selected descendants, wakes those that are
// suspended, and returns them.
func (r *Reaper) Terminate(selected Selector) []Info {
	targets := r.Descendants(selected)
	for _, target := range targets {
		_ = syscall.Kill(target.PID, syscall.SIGTERM) // it may be gone already
		_ = syscall.Kill(target.PID, syscall.SIGCONT)
	}
	return targets
}

// Await blocks until no selected descendant is left, and reports true, or until
// giveUp is closed.
func (r *Reaper) Await(selected Selector, giveUp <-chan struct{}) bool {
	return r.until(func() bool { return len(r.Descendants(selected)) == 0 }, giveUp)
}

// Kill sends SIGKILL to the selected descendants until none is left, apart from
// any that now belongs to another user.
func (r *Reaper) Kill(selected Selector) {
	r.until(func() bool {
		left := 0
		for _, target := range r.Descendants(selected) {
			if err := syscall.Kill(target.PID, syscall.SIGKILL); !errors.Is(err, syscall.EPERM) {
				left++
			}
		}
		return left == 0
	}, nil)
}

// until polls done, at once after any exit of a child. A listing can miss a
// process whose parent exits meanwhile, so a listing that overlaps an exit is repeated.
func (r *Reaper) until(done func() bool, giveUp <-chan struct{}) bool {
	const longestPause = 50 * time.Millisecond
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		exit := r.nextExit()
		if done() {
			r.reap()
			if exit == r.nextExit() {
				return true
			}
		}
		select {
		case <-giveUp:
			return false
		default:
		}
		select {
		case <-exit:
		case <-time.After(pause):
		case <-giveUp:
		}
	}
}
