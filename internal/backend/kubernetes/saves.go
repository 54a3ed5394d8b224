package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/host/atomicfile"
)

// savesKey holds the job's journal.Saves in its ConfigMap.
const savesKey = "saves.json"

// restoreSaves gives a first pod that replaces another what that one knew. Its own copy, if it has one, is newer.
func (p *pod) restoreSaves(state core.ConfigMap) error {
	p.mirroredSaves = state.Data[savesKey]
	if _, err := os.Stat(p.dir.Saves()); err == nil || p.mirroredSaves == "" {
		return nil
	}
	return atomicfile.Publish(p.dir.Saves(), []byte(p.mirroredSaves))
}

// mirrorSaves copies the file to the ConfigMap, if it has changed.
func (p *pod) mirrorSaves() error {
	data, err := os.ReadFile(p.dir.Saves())
	if errors.Is(err, fs.ErrNotExist) || err == nil && string(data) == p.mirroredSaves {
		return nil
	}
	if err == nil {
		err = retry(func(ctx context.Context) error { return p.api.setState(ctx, p.id, savesKey, string(data)) })
	}
	if err != nil {
		return fmt.Errorf("store what the job has saved: %w", err)
	}
	p.mirroredSaves = string(data)
	return nil
}
