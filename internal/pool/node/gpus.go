package node

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
)

// gpus turns the head's places into devices. A borrowed place gets whichever
// device no other job has, and keeps it while any actor is there.
type gpus struct {
	own      []string
	borrowed []gpu.Device

	mu     sync.Mutex
	claims map[int]gpu.Claim
	users  map[int]int
}

// acquire returns the devices' names. It calls waiting once if other jobs hold them.
func (g *gpus) acquire(ctx context.Context, places []int, waiting func()) (names []string, err error) {
	if len(g.borrowed) == 0 {
		for _, place := range places {
			names = append(names, g.own[place])
		}
		return names, nil
	}
	for waiting = sync.OnceFunc(waiting); ; waiting() {
		if names, err := g.claim(places); len(names) == len(places) || err != nil {
			return names, err
		}
		select {
		case <-time.After(rand.N(200 * time.Millisecond)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *gpus) claim(places []int) (names []string, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	empty := slices.DeleteFunc(slices.Clone(places), func(place int) bool { return g.users[place] > 0 })
	claims, err := gpu.Take(g.borrowed, len(empty))
	if len(claims) < len(empty) {
		return nil, err
	}
	for i, place := range empty {
		g.claims[place] = claims[i]
	}
	for _, place := range places {
		g.users[place]++
		names = append(names, g.claims[place].Name)
	}
	return names, nil
}

func (g *gpus) release(places []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, place := range places {
		if g.users[place]--; g.users[place] == 0 {
			_ = g.claims[place].File.Close() // it holds no data
		}
	}
}
