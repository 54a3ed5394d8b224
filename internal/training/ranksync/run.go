package ranksync

import (
	"context"
	"os"
	"sync"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

// A run is a team's storage, across attempts. Nothing is made there until it is needed.
type run struct {
	job  string
	open func() (*checkpoint.Catalog, error)

	// mu guards the rest, and the attempts' assemblies.
	mu      sync.Mutex
	shelf   *checkpoint.Catalog
	claimed string
	lock    *os.File
}

// claim makes the shelf ready. Unless it is for writing, it leaves a run alone that has nothing in it.
func (r *run) claim(ctx context.Context, writing bool) (err error) {
	if r.claimed != "" {
		return nil
	}
	if r.shelf, err = r.open(); err != nil {
		return err
	}
	if names, err := r.shelf.Store.List(ctx); err != nil || len(names) == 0 && !writing {
		return err
	}
	token, lock, err := checkpoint.Claim(ctx, r.shelf.Store, r.job)
	if err != nil {
		return err
	}
	if err := r.shelf.Load(ctx); err != nil {
		_ = lock.Close()
		return err
	}
	r.claimed, r.lock = token, lock
	return nil
}

func (r *run) token(ctx context.Context) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.claim(ctx, true)
	return r.claimed, err
}
