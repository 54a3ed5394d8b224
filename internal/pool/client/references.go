package client

import (
	"context"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A reference is this client's only one to an actor, an object or a reservation. The head counts references, and
// the client counts pins, which are the uses of a reference within this process.
type reference struct {
	pins  int
	queue *callQueue
}

// Adopt takes over references that have been granted to this client, and pins each once.
func (c *Client) Adopt(ids ...uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if c.references[id] == nil {
			c.references[id] = &reference{}
		} else {
			c.Tell(protocol.Message{Op: protocol.Release, References: []uint64{id}})
		}
		c.references[id].pins++
	}
}

// Pin pins each id once, and gets a reference if needed. Something else must keep them alive until it returns.
func (c *Client) Pin(ids ...uint64) {
	var missing []uint64
	c.mu.Lock()
	for _, id := range ids {
		if ref := c.references[id]; ref != nil {
			ref.pins++
		} else {
			missing = append(missing, id)
		}
	}
	c.mu.Unlock()
	c.Grant(c.ID, missing)
	c.Adopt(missing...)
}

// Grant gives a client references, and returns once the head has them.
func (c *Client) Grant(to uint64, ids []uint64) {
	if len(ids) > 0 {
		grant := protocol.Message{Op: protocol.Grant, Client: to, References: ids}
		_, _ = c.Ask(context.Background(), grant) // it fails only if the pool has ended
	}
}

// Unpin undoes one Adopt or Pin of each id. A reference is released with its last pin.
func (c *Client) Unpin(ids ...uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		c.unpin(id)
	}
}

func (c *Client) unpin(id uint64) {
	ref := c.references[id]
	ref.pins--
	if ref.pins > 0 {
		return
	}
	delete(c.references, id)
	if ref.queue != nil {
		close(ref.queue.calls)
	}
	c.Tell(protocol.Message{Op: protocol.Release, References: []uint64{id}})
}
