package agent

import (
	"context"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/process"
)

// strayGrace is the most grace for a process that nobody is waiting for: one left
// behind by a rank that finished, or one that ignores SIGTERM.
const strayGrace = time.Second

// sweep ends the selected processes. Those that were warned have had SIGTERM, and
// have until deadline; a shell's child may be saving a checkpoint.
func (a *agent) sweep(selected process.Selector, warned []process.Info, deadline time.Time) {
	var left int
	a.reaper.Terminate(func(info process.Info) bool {
		if !selected(info) {
			return false
		}
		left++
		return !slices.ContainsFunc(warned, func(w process.Info) bool { return w.PID == info.PID })
	})
	strays := time.Now().Add(min(strayGrace, a.role.GracePeriod()))
	if deadline.IsZero() {
		deadline = strays
	}
	await := func(selected process.Selector, until time.Time) {
		ctx, cancel := context.WithDeadline(a.parent.hurried, until)
		defer cancel()
		a.reaper.Await(selected, ctx.Done())
	}
	if left > 0 {
		await(func(info process.Info) bool { return selected(info) && !info.IgnoresTerm }, deadline)
		if deadline.Before(strays) {
			strays = deadline
		}
		await(selected, strays)
	}
	a.reaper.Kill(selected)
}
