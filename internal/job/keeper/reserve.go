package keeper

import (
	"context"
	"log"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/jobdir"
)

// replacePause is how long an elastic job goes on without a lost replica. Whatever took it may still be at work.
const replacePause = 5 * time.Second

// A Reserve holds, for one life, the replicas that an elastic job on this machine is doing without.
type Reserve struct {
	// Ready brings each once it can be started.
	Ready <-chan jobdir.Task

	keeper *Keeper
	ready  chan jobdir.Task
	open   context.Context
	// Close gives up on them.
	Close context.CancelFunc
}

// Muster returns the tasks to start now, and a Reserve of those that lack GPUs.
func (k *Keeper) Muster(tasks []jobdir.Task) ([]jobdir.Task, *Reserve) {
	r := &Reserve{keeper: k, ready: make(chan jobdir.Task)}
	r.Ready = r.ready
	if r.open, r.Close = context.WithCancel(k.Cancelled); k.journal == nil { // on a node, all that is the scheduler's work
		r.Close()
		return tasks, r
	}
	return slices.DeleteFunc(slices.Clone(tasks), func(task jobdir.Task) bool {
		lacking, _ := k.takeGPUs([]jobdir.Task{task}) // the wait reports any error
		if lacking > 0 {
			go r.await(task, 0)
		}
		return lacking > 0
	}), r
}

// Replace has a replica that has gone come back, if the job is elastic. The first one's going ends the life.
func (r *Reserve) Replace(task jobdir.Task) {
	if task == (jobdir.Task{}) {
		r.Close()
	} else if r.keeper.Record.App.Elastic() {
		go r.await(task, replacePause)
	}
}

func (r *Reserve) await(task jobdir.Task, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-r.open.Done():
		return
	}
	if err := r.keeper.awaitGPUs(r.open, []jobdir.Task{task}, func(int) {}); err != nil {
		log.Printf("replica %d has no GPUs: %v", task.Replica, err)
		return
	}
	select {
	case r.ready <- task:
	case <-r.open.Done():
	}
}
