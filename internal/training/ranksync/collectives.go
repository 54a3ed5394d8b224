package ranksync

import (
	"context"
	"fmt"
	"sync"
)

// collectives pairs each rank's first barrier or broadcast with the other ranks' first, and so on. It also collects the
// replicas' votes on where to stop.
type collectives struct {
	ranks, replicas int

	mu      sync.Mutex
	open    map[int]*pendingCollective
	entered map[int]int // by rank
	// exited holds the ranks that have exited, and whether each had finished.
	exited map[int]bool

	// A replica is identified by its first rank.
	voted, closed map[int]bool
	greatest      int
	agreed        chan struct{}
}

type pendingCollective struct {
	Collective
	first, arrived int
	done           chan struct{}
	err            error
}

func newCollectives(group Group) *collectives {
	return &collectives{
		ranks: group.Ranks, replicas: group.Replicas,
		open: map[int]*pendingCollective{}, entered: map[int]int{}, exited: map[int]bool{},
		voted: map[int]bool{}, closed: map[int]bool{}, agreed: make(chan struct{}),
	}
}

func (c *collectives) join(ctx context.Context, rank int, with Collective) ([]byte, error) {
	joined := c.arrive(rank, with)
	select {
	case <-joined.done:
		return joined.Data, joined.err
	case <-ctx.Done():
		return nil, errAttemptOver
	}
}

func (c *collectives) arrive(rank int, with Collective) *pendingCollective {
	c.mu.Lock()
	defer c.mu.Unlock()
	number := c.entered[rank]
	c.entered[rank]++
	op := c.open[number]
	if op == nil {
		op = &pendingCollective{Collective: with, first: rank, done: make(chan struct{})}
		c.open[number] = op
		for gone := range c.exited {
			c.failWithout(gone, number)
		}
	}
	op.arrived++
	switch {
	case op.err != nil:
	case op.Kind != with.Kind:
		op.fail(fmt.Errorf("rank %d is at a %s and rank %d at a %s; every rank must make these calls in the same order",
			rank, with.Kind, op.first, op.Kind))
	default:
		if with.Data != nil {
			op.Data = with.Data
		}
		if op.arrived == c.ranks {
			delete(c.open, number)
			close(op.done)
		}
	}
	return op
}

func (op *pendingCollective) fail(err error) {
	if op.err == nil {
		op.err = err
		close(op.done)
	}
}

// failWithout fails an open collective if the rank has exited without entering it.
func (c *collectives) failWithout(rank, number int) {
	op := c.open[number]
	if c.entered[rank] <= number {
		why := "rank %d finished without reaching this %s; every rank must call it"
		if !c.exited[rank] {
			why = "rank %d was stopped before it reached this %s; " +
				"to outlive the warning, every rank must call should_stop"
		}
		op.fail(fmt.Errorf(why, rank, op.Kind))
	}
}

func (c *collectives) leave(rank int, finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exited[rank] = finished
	for number := range c.open {
		c.failWithout(rank, number)
	}
}

// agree waits for every replica's count, or for ctx to end, and returns the greatest.
func (c *collectives) agree(ctx context.Context, replica, count int) int {
	c.mu.Lock()
	c.vote(replica, count)
	c.mu.Unlock()
	select {
	case <-c.agreed:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.greatest
}

func (c *collectives) vote(replica, count int) {
	if c.voted[replica] {
		return
	}
	c.voted[replica], c.greatest = true, max(c.greatest, count)
	if len(c.voted) == c.replicas {
		close(c.agreed)
	}
}

// close reports whether the replica was the last to.
func (c *collectives) close(replica int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vote(replica, 0)
	c.closed[replica] = true
	return len(c.closed) == c.replicas
}
