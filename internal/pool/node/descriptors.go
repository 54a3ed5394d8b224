package node

import (
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/host/fdlimit"
	"github.com/corral-ml/corral/internal/pool/protocol"
)

// watchDescriptors tells a driver when the node has run out of file descriptors. Calls then wait for a
// connection, and nothing else would show why.
func (n *Node) watchDescriptors() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for told := false; !told; {
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.C:
		}
		if err := fdlimit.Exhausted(); err != nil {
			told = n.tellDriver(fmt.Sprintf("warning: the pool's node on %s cannot pass calls on: %v",
				n.host.Hostname, err))
		}
	}
}

// tellDriver sends a notice to a gateway's clients, or to the driver of one of the node's actors. It reports whether
// there was anyone to tell.
func (n *Node) tellDriver(text string) (told bool) {
	notice := protocol.Message{Op: protocol.Notice, Text: text}
	if n.manager == nil {
		n.locked(func() {
			for _, c := range n.clients {
				c.send(notice)
				told = true
			}
		})
	} else if instances := n.manager.all(); len(instances) > 0 {
		notice.Client, told = instances[0].id, true
		n.toHead.Put(notice)
	}
	return told
}
