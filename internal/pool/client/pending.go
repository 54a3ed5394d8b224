package client

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// busyPeriod is how often a busy actor checks whether its calls have ended. Until then, more cost no message.
const busyPeriod = 20 * time.Millisecond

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

// WaitIdle waits until a driver's calls have ended, and also those that its actors have made. It fails only if ctx
// ends first. Only one goroutine may call it at a time.
func (c *Client) WaitIdle(ctx context.Context) error {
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

// A busyState tracks an actor's calls that have outlasted the method that made them.
type busyState struct {
	mu sync.Mutex
	// last is the number of the newest such call, or 0 if the head has been told of none.
	last uint64
}

// KeepAlive has the head keep this actor until the calls that are pending now have ended.
// It must return before the method that made those calls is answered.
func (c *Client) KeepAlive() {
	c.mu.Lock()
	idle, last := len(c.pending) == 0, c.calls
	c.mu.Unlock()
	if idle {
		return
	}
	c.busy.mu.Lock()
	defer c.busy.mu.Unlock()
	if c.busy.last == 0 {
		_, method := c.Pending()
		busy := protocol.Message{Op: protocol.Busy, Text: method}
		_, _ = c.Ask(context.Background(), busy) // it fails only if the pool has ended
		go func() {
			time.Sleep(busyPeriod)
			for !c.reportIdle() {
				time.Sleep(busyPeriod)
			}
		}()
	}
	c.busy.last = max(c.busy.last, last)
}

// reportIdle tells the head if the calls that kept this actor busy have ended, and reports whether they have.
func (c *Client) reportIdle() bool {
	c.busy.mu.Lock()
	defer c.busy.mu.Unlock()
	count, _ := c.pendingThrough(c.busy.last)
	if count == 0 {
		c.busy.last = 0
		c.Tell(protocol.Message{Op: protocol.Busy})
	}
	return count == 0
}
