package node

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/transport/frame"
	"github.com/corral-ml/corral/internal/transport/queue"
	"github.com/corral-ml/corral/spec"
)

// A crew is the processes of a node's actors.
type crew struct {
	Site
	node *Node
	gpus gpus
	// ctx ends when the crew disbands, and busy counts what may still start a process.
	ctx     context.Context
	dismiss context.CancelFunc
	busy    sync.WaitGroup
	sweeps  *queue.Queue[sweep]
	// deaths is written only on the head's node.
	deaths *logs.ReportLog

	mu           sync.Mutex
	lives        map[uint64]*life
	environments map[uint64]*environment
	templates    int
	watching     bool
	// measureAt is the earliest time for measure to do so again.
	measureAt time.Time
}

func newCrew(n *Node, site Site) *crew {
	c := &crew{Site: site, node: n, sweeps: queue.New[sweep](), lives: map[uint64]*life{}, environments: map[uint64]*environment{}}
	c.gpus = gpus{own: site.ownGPUs(), borrowed: site.borrowedGPUs(), claims: map[int]gpu.Claim{}, users: map[int]int{}}
	c.deaths = site.Recorder.Reports(0, logs.DeathsRank)
	c.ctx, c.dismiss = context.WithCancel(context.Background())
	go c.sweepInBatches()
	return c
}

func (c *crew) locked(act func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	act()
}

// obey takes an order from the head. It does not block.
func (c *crew) obey(m protocol.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
	case m.Op == protocol.Prepare:
		go func() {
			c.node.toHead.Put(protocol.Message{Op: protocol.Prepared, Client: m.Client, Fault: c.prepare(m.ID)})
		}()
	case m.Op == protocol.Start:
		l := newLife(c, m)
		c.lives[l.id] = l
		c.busy.Go(func() {
			ending := l.run()
			c.locked(func() { delete(c.lives, l.id) })
			ending.Op, ending.Client = protocol.Died, l.id
			c.node.toHead.Put(ending)
		})
	case m.Op == protocol.Record:
		c.deaths.Write(c.DeathRecord(*m.Dead))
	case m.Op == protocol.Measure:
		go func() { c.node.toHead.Put(protocol.Message{Op: protocol.Measure, Memory: c.measure()}) }()
	case m.Op == protocol.Flush && c.lives[m.Client] != nil:
		go c.lives[m.Client].flush()
	case m.Op == protocol.Stop && c.lives[m.Client] != nil:
		c.lives[m.Client].stop(protocol.Death(protocol.Killed, "was stopped"), m.Flag)
	}
}

// meet serves the connection that a new process makes, on which it learns what to be.
func (c *crew) meet(conn *frame.Conn, first protocol.Message) {
	defer conn.Close()
	var l *life
	if c.locked(func() { l = c.lives[first.Client] }); l != nil {
		l.converse(conn, first)
	}
}

func (c *crew) all() (lives []*life) {
	c.locked(func() { lives = slices.Collect(maps.Values(c.lives)) })
	return lives
}

// observe warns of a change to an actor's environment that came too late for its template.
func (c *crew) observe(write Write) {
	for _, l := range c.all() {
		if started := l.process.Load(); started != nil && started.PID == write.PID && started.forker.TooLate(write.Write) {
			l.notify("WARNING: %s changed %s after the preloads had read it, so the change may have NO EFFECT; pass it to connect in env, or pass preload=False", write.Where, write.Name)
		}
	}
}

// disband stops every actor and template.
func (c *crew) disband() {
	c.node.toHead.Put(protocol.Message{Op: protocol.Leave})
	c.locked(c.dismiss)
	for _, l := range c.all() {
		l.stop(protocol.Death(spec.ReasonPreempted, "was stopped, since its node or the whole pool was told to end"), true)
	}
	c.busy.Wait()
	c.sweeps.Close()
	c.deaths.Close()
	var ids []uint64
	c.locked(func() { ids = slices.Collect(maps.Keys(c.environments)) })
	for _, id := range ids {
		c.forget(id)
	}
	_ = os.RemoveAll(c.scratch()) // the keeper tries too
}
