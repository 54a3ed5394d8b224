package ranksync

import (
	"context"
	"os"
	"sync"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

// A run is a group's storage, across attempts. Nothing is created there until it is needed.
type run struct {
	job  string
	open func() (*checkpoint.Catalog, error)

	// mu guards the fields below, and the committers of all attempts.
	mu      sync.Mutex
	catalog *checkpoint.Catalog
	claimed string
	lock    *os.File
}

// claim locks the run and loads its catalog. It leaves an empty run untouched, unless it is for writing.
func (r *run) claim(ctx context.Context, writing bool) (err error) {
	if r.claimed != "" {
		return nil
	}
	r.catalog, err = r.open()
	if err != nil {
		return err
	}
	if names, err := r.catalog.Store.List(ctx); err != nil || len(names) == 0 && !writing {
		return err
	}
	token, lock, err := checkpoint.Claim(ctx, r.catalog.Store, r.job)
	if err != nil {
		return err
	}
	if err := r.catalog.Load(ctx); err != nil {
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
