package client

import (
	"context"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// A hold is the one that this client has on an entity, for as long as anything here pins it.
type hold struct {
	pins int
	link *link
}

// Adopt takes holds that have been granted to this client, and pins each once.
func (c *Client) Adopt(ids ...uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if c.holds[id] == nil {
			c.holds[id] = &hold{}
		} else {
			c.Tell(protocol.Message{Op: protocol.Release, References: []uint64{id}})
		}
		c.holds[id].pins++
	}
}

// Pin pins entities, which something else must keep alive until it returns.
func (c *Client) Pin(ids ...uint64) {
	var missing []uint64
	c.mu.Lock()
	for _, id := range ids {
		if h := c.holds[id]; h != nil {
			h.pins++
		} else {
			missing = append(missing, id)
		}
	}
	c.mu.Unlock()
	c.Grant(c.ID, missing)
	c.Adopt(missing...)
}

// Grant gives a client holds, and returns once the head has them.
func (c *Client) Grant(to uint64, ids []uint64) {
	if len(ids) > 0 {
		_, _ = c.Ask(context.Background(), protocol.Message{Op: protocol.Grant, Client: to, References: ids}) // it fails only with the pool
	}
}

// Unpin undoes one Adopt or Pin of each.
func (c *Client) Unpin(ids ...uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		c.unpin(id)
	}
}

func (c *Client) unpin(id uint64) {
	h := c.holds[id]
	if h.pins--; h.pins > 0 {
		return
	}
	if delete(c.holds, id); h.link != nil {
		close(h.link.calls)
	}
	c.Tell(protocol.Message{Op: protocol.Release, References: []uint64{id}})
}
