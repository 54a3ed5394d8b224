package keeper

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/corral-ml/corral/internal/gpu"
	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/units"
	"github.com/corral-ml/corral/spec"
)

// retryPeriod is the mean time between tries for GPUs. Each is drawn at random, so
// that two waiting jobs do not keep taking half each.
const retryPeriod = 100 * time.Millisecond

// GPUsFor returns how many GPUs all of app's replicas ask for.
func GPUsFor(app spec.App) int {
	total := 0
	for _, role := range app.Roles {
		if count, stated := role.Resource.StatedGPU(); stated {
			total += count * role.NumReplicas
		}
	}
	return total
}

// awaitGPUs claims all of the job's GPUs at once, waiting for other jobs if it must.
func (k *Keeper) awaitGPUs() ([]gpu.Claim, error) {
	request, count := k.Record.Request, GPUsFor(k.Record.App)
	if count == 0 || !request.AssignGPUs {
		return nil, nil
	}
	for first := true; ; first = false {
		if claims, err := gpu.Take(request.GPUs, count); claims != nil || err != nil {
			return claims, err
		}
		if first {
			k.note(journal.Event{Kind: journal.Noticed, Text: fmt.Sprintf(
				"waiting for %s: other Corral jobs hold too many of the %d that are visible", units.Count(count, "GPU"), len(request.GPUs))})
		}
		select {
		case <-time.After(rand.N(2 * retryPeriod)):
		case <-k.Cancelled.Done():
			return nil, k.Cancelled.Err()
		}
	}
}

func release(claims []gpu.Claim) {
	for _, claim := range claims {
		_ = claim.File.Close()
	}
}
