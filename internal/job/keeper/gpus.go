package keeper

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

// retryPeriod is the mean time between tries for GPUs. Each is drawn at random, so
// that two waiting jobs do not keep taking half each.
const retryPeriod = 100 * time.Millisecond

// GPUsFor returns how many GPUs app needs to start.
func GPUsFor(app spec.App) (total int) {
	for _, task := range Required(app) {
		count, _ := app.Roles[task.Role].Resource.StatedGPU()
		total += count
	}
	return total
}

// gpus holds each replica's claims, until the job ends.
type gpus struct {
	mu     sync.Mutex
	claims map[jobdir.Task][]gpu.Claim
}

func newGPUs() *gpus { return &gpus{claims: map[jobdir.Task][]gpu.Claim{}} }

// GPUs returns the GPUs that a replica has been given.
func (k *Keeper) GPUs(task jobdir.Task) []gpu.Claim {
	k.gpus.mu.Lock()
	defer k.gpus.mu.Unlock()
	return k.gpus.claims[task]
}

// awaitGPUs claims all the GPUs that the tasks lack at once. If other jobs have them, it calls waiting, and waits.
func (k *Keeper) awaitGPUs(ctx context.Context, tasks []jobdir.Task, waiting func(count int)) error {
	for first := true; ; first = false {
		lacking, err := k.takeGPUs(tasks)
		if lacking == 0 || err != nil {
			return err
		}
		if first {
			waiting(lacking)
		}
		select {
		case <-time.After(rand.N(2 * retryPeriod)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// takeGPUs claims all the GPUs that the tasks lack, or claims none and returns how many that is.
func (k *Keeper) takeGPUs(tasks []jobdir.Task) (lacking int, err error) {
	k.gpus.mu.Lock()
	defer k.gpus.mu.Unlock()
	lacks := func(task jobdir.Task) int {
		count, _ := k.Record.App.Roles[task.Role].Resource.StatedGPU()
		return count - len(k.gpus.claims[task])
	}
	for _, task := range tasks {
		lacking += lacks(task)
	}
	if lacking == 0 || !k.Record.Request.AssignGPUs {
		return 0, nil
	}
	claims, err := gpu.Take(k.Record.Request.GPUs, lacking)
	if claims == nil {
		return lacking, err
	}
	for _, task := range tasks {
		if count := lacks(task); count > 0 {
			k.gpus.claims[task], claims = claims[:count], claims[count:]
		}
	}
	return 0, nil
}

func (k *Keeper) noteWaitForGPUs(count int) {
	k.Notice(fmt.Sprintf("waiting for %s: other Corral jobs hold too many of the %d that are visible",
		units.Count(count, "GPU"), len(k.Record.Request.GPUs)))
}

func (k *Keeper) releaseGPUs() {
	k.gpus.mu.Lock()
	defer k.gpus.mu.Unlock()
	for _, claims := range k.gpus.claims {
		for _, claim := range claims {
			_ = claim.File.Close()
		}
	}
}
