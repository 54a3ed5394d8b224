package node

import (
	"slices"
	"strconv"
	"time"

	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

// Memory is sampled every samplePeriod, or less often if that would take more
// than one part in sampleShare of a core, but in time to act within a second.
const (
	samplePeriod  = 100 * time.Millisecond
	sampleShare   = 20
	longestPeriod = 500 * time.Millisecond
)

// owners returns a function that says which life a process belongs to, if any.
func (c *crew) owners() func(process.Info) *life {
	byPID, byID := map[int]*life{}, map[string]*life{}
	for _, l := range c.all() {
		if p := l.process.Load(); p != nil {
			byPID[p.PID], byID[strconv.FormatUint(l.id, 10)] = l, l
		}
	}
	return func(info process.Info) *life {
		for _, leader := range []int{info.Branch, info.Session} {
			if l := byPID[leader]; l != nil {
				return l
			}
		}
		// A daemon has left both its parent and its session.
		return byID[process.Getenv(info.PID, protocol.LifeVariable)]
	}
}

// A sweep asks for all of a life's processes to be killed.
type sweep struct {
	life *life
	done chan struct{}
}

func (c *crew) sweep(l *life) {
	s := sweep{l, make(chan struct{})}
	c.sweeps.Put(s)
	<-s.done
}

// sweepInBatches lists the machine's processes once for all the lives that have ended meanwhile.
func (c *crew) sweepInBatches() {
	for batch := c.sweeps.Take(); len(batch) > 0; batch = c.sweeps.Take() {
		ownerOf, ended := c.owners(), map[*life]bool{}
		for _, s := range batch {
			ended[s.life] = true
		}
		c.Reaper.Kill(func(info process.Info) bool { return ended[ownerOf(info)] })
		for _, s := range batch {
			close(s.done)
		}
	}
}

// watchMemory starts the sampling, with the first life that has a limit to keep to.
func (c *crew) watchMemory(l *life) {
	_, stated := c.Role.Resource.StatedMemMB()
	c.locked(func() {
		if c.watching || !stated && l.actor.MaxMemoryMB == 0 {
			return
		}
		c.watching = true
		go func() {
			for pause := samplePeriod; c.ctx.Err() == nil; {
				time.Sleep(pause)
				began := time.Now()
				c.sample()
				pause = min(max(samplePeriod, sampleShare*time.Since(began)), longestPeriod)
			}
		}()
	})
}

func (c *crew) trees() map[*life][]int {
	ownerOf, trees := c.owners(), map[*life][]int{}
	for _, info := range c.Reaper.Descendants(process.All) {
		if l := ownerOf(info); l != nil {
			trees[l] = append(trees[l], info.PID)
		}
	}
	return trees
}

// measure returns each life's memory, as its limit counts it. It returns none if the last figures cost too much to take again yet.
func (c *crew) measure() map[uint64]int64 {
	used, began, due := map[uint64]int64{}, time.Now(), false
	if c.locked(func() { due = began.After(c.measureAt) }); !due {
		return nil
	}
	for l, pids := range c.trees() {
		used[l.id] = memory.Used(pids, l.process.Load().forker.PID())
	}
	c.locked(func() { c.measureAt = began.Add(sampleShare * time.Since(began)) })
	return used
}

func (c *crew) sample() {
	nodeLimit, stated := c.Role.Resource.StatedMemMB()
	if !stated && !slices.ContainsFunc(c.all(), func(l *life) bool { return l.actor.MaxMemoryMB > 0 }) {
		return
	}
	var all []int
	everyone := map[int]*life{}
	for l, pids := range c.trees() {
		for _, pid := range pids {
			everyone[pid] = l
		}
		if l.asked.Err() != nil {
			continue // it is on its way out
		}
		all = append(all, pids...)
		if limit := l.actor.MaxMemoryMB; limit > 0 {
			if over := confirmed(func() *memory.Excess { return memory.MeasureOne(pids, l.process.Load().forker.PID(), limit) }); over != nil {
				l.stop(protocol.Death(spec.ReasonOOM, "ran out of memory: it used %s, over its max_memory of %s", units.FormatMB(over.TotalMB), units.FormatMB(limit)), false)
				return
			}
		}
	}
	if !stated {
		return
	}
	if over := confirmed(func() *memory.Excess { return memory.Measure(all, nil, nodeLimit) }); over != nil && everyone[over.Largest] != nil {
		everyone[over.Largest].stop(protocol.Death(spec.ReasonOOM, "ran out of memory: it was the largest on a node whose actors used %s, over the node's %s",
			units.FormatMB(over.TotalMB), units.FormatMB(nodeLimit)), false)
	}
}

// confirmed repeats a measurement that is over, since shared pages are counted again as their sharers exit.
func confirmed(measure func() *memory.Excess) *memory.Excess {
	if measure() == nil {
		return nil
	}
	return measure()
}
