// Package poll waits for what can only be looked at, such as files that other
// hosts may write.
package poll

import (
	"context"
	"time"
)

const (
	shortest = time.Millisecond
	longest  = 50 * time.Millisecond
)

// A Pacer spaces out looks: closely just after a change, then less and less.
type Pacer struct{ pause time.Duration }

// Wait pauses before the next look. It fails only if ctx ends.
func (p *Pacer) Wait(ctx context.Context, changed bool) error {
	if p.pause = min(p.pause+p.pause/16, longest); changed || p.pause == 0 {
		p.pause = shortest
	}
	select {
	case <-time.After(p.pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
