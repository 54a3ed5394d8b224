package node

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
)

// gpus maps the GPU slots that the head assigns to devices. A local pool owns none, and borrows: a slot then claims
// any device that no other job has, and keeps it while an actor uses the slot.
type gpus struct {
	own      []string
	borrowed []gpu.Device

	mu     sync.Mutex
	claims map[int]gpu.Claim
	users  map[int]int
}

// acquire returns the devices' names. It calls waiting once if other jobs hold them.
func (g *gpus) acquire(ctx context.Context, slots []int, waiting func()) (names []string, err error) {
	if len(g.borrowed) == 0 {
		for _, slot := range slots {
			names = append(names, g.own[slot])
		}
		return names, nil
	}
	for waiting = sync.OnceFunc(waiting); ; waiting() {
		if names, err := g.claim(slots); len(names) == len(slots) || err != nil {
			return names, err
		}
		select {
		case <-time.After(rand.N(200 * time.Millisecond)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *gpus) claim(slots []int) (names []string, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	empty := slices.DeleteFunc(slices.Clone(slots), func(slot int) bool { return g.users[slot] > 0 })
	claims, err := gpu.Take(g.borrowed, len(empty))
	if len(claims) < len(empty) {
		return nil, err
	}
	for i, slot := range empty {
		g.claims[slot] = claims[i]
	}
	for _, slot := range slots {
		g.users[slot]++
		names = append(names, g.claims[slot].Name)
	}
	return names, nil
}

func (g *gpus) release(slots []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, slot := range slots {
		g.users[slot]--
		if g.users[slot] == 0 {
			_ = g.claims[slot].File.Close() // it holds no data
		}
	}
}
