package node

import (
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/supervise"
)

// A pool is often idle, so it samples memory less often than a job does, but always in time to act within a second.
const (
	samplePeriod  = 100 * time.Millisecond
	longestPeriod = 500 * time.Millisecond
)

// watchMemory starts enforcing the memory limits, when the first instance that is under one has started.
func (m *manager) watchMemory(in *instance) {
	watch := supervise.MemoryWatch{
		Counts: func(d supervise.Descendant) bool { return d.Owner != nil },
		Period: samplePeriod, LongestPeriod: longestPeriod,
	}
	if limit, stated := m.Role.Resource.StatedMemMB(); stated {
		watch.LimitMB = limit
	}
	if watch.LimitMB > 0 || in.actor.MaxMemoryMB > 0 {
		m.watching.Do(func() { go m.enforce(m.Supervisor.WatchMemory(m.ctx, watch)) })
	}
}

// enforce kills each actor that is over its own limit, and the largest when the node is over its limit.
func (m *manager) enforce(excesses <-chan supervise.Excess) {
	for excess := range excesses {
		if excess.Process == nil {
			continue
		}
		format := "it was the largest on a node whose actors used %s, over the node's %s"
		if excess.OwnLimit {
			format = "it used %s, over its max_memory of %s"
		}
		if in, _ := m.instanceWith(excess.Process.PID); in != nil {
			failure := excess.Failure(format)
			in.stop(protocol.Death(failure.Reason, "%s", failure.Message), false)
		}
	}
}

// measure returns the bytes that each instance uses. It returns none if it is too soon after the last, costly measure.
func (m *manager) measure() map[uint64]int64 {
	began, due := time.Now(), false
	m.locked(func() { due = began.After(m.measureAt) })
	if !due {
		return nil
	}
	byProcess, byInstance := m.Supervisor.MemoryUsed(), map[uint64]int64{}
	for _, in := range m.all() {
		if used, running := byProcess[in.process.Load()]; running {
			byInstance[in.id] = used
		}
	}
	m.locked(func() { m.measureAt = began.Add(supervise.SampleShare * time.Since(began)) })
	return byInstance
}
