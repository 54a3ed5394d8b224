package client

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// errandPeriod is how often an actor looks whether its errands are over. Until then, more cost no message.
const errandPeriod = 20 * time.Millisecond

// Pending returns how many calls have not ended, and the method of one.
func (c *Client) Pending() (count int, method string) { return c.pendingThrough(math.MaxUint64) }

func (c *Client) pendingThrough(last uint64) (count int, method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for number, call := range c.pending {
		if number <= last {
			count, method = count+1, call.Method
		}
	}
	return count, method
}

// Settle waits until a driver's calls have ended, and those that its actors have made, or until ctx has. One goroutine may do so at a time.
func (c *Client) Settle(ctx context.Context) error {
	for count, _ := c.Pending(); count > 0; count, _ = c.Pending() {
		select {
		case <-c.drained:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	_, _ = c.Ask(ctx, protocol.Message{Op: protocol.WaitIdle}) // a pool that has gone has nothing left to do
	return context.Cause(ctx)
}

// errands are an actor's calls that have outlasted the method that made them.
type errands struct {
	mu sync.Mutex
	// last is the number of the newest, and 0 while the head knows of none.
	last uint64
}

// KeepForErrands has the head keep this actor until the calls that are pending now have ended.
// It must return before the method that made them is answered.
func (c *Client) KeepForErrands() {
	c.mu.Lock()
	idle, last := len(c.pending) == 0, c.calls
	c.mu.Unlock()
	if idle {
		return
	}
	e := &c.errands
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.last == 0 {
		_, method := c.Pending()
		_, _ = c.Ask(context.Background(), protocol.Message{Op: protocol.Busy, Text: method}) // it fails only with the pool
		go c.watchErrands()
	}
	e.last = max(e.last, last)
}

func (c *Client) watchErrands() {
	for e, over := &c.errands, false; !over; e.mu.Unlock() {
		time.Sleep(errandPeriod)
		e.mu.Lock()
		if count, _ := c.pendingThrough(e.last); count == 0 {
			e.last, over = 0, true
			c.Tell(protocol.Message{Op: protocol.Busy})
		}
	}
}
