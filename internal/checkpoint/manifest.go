// Package checkpoint keeps a run's checkpoints in storage. Each is a folder of the
// user's files, and counts only once a manifest beside it lists them.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/storage"
	"github.com/corral-ml/corral/internal/stored"
)

const (
	manifestVersion = 1
	manifestSuffix  = ".json"
)

// A Manifest commits a checkpoint.
type Manifest struct {
	Version int `json:"v"`
	// Name is its folder's.
	Name    string    `json:"name"`
	Job     string    `json:"job"`
	Attempt int       `json:"attempt"`
	Time    time.Time `json:"time"`
	// Sharded says that the run's ranks each give a part.
	Sharded bool            `json:"sharded,omitempty"`
	Metrics json.RawMessage `json:"metrics"`
	Files   []File          `json:"files"`
}

// A File is one of a checkpoint's.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

// A damage is a checkpoint that is not as it was written. Storage that does not answer is none.
type damage string

func (d damage) Error() string { return string(d) }

func isDamage(err error) bool { return errors.As(err, new(damage)) }

// ReadManifest returns the manifest of the checkpoint with that name.
func ReadManifest(ctx context.Context, store storage.Store, name string) (m Manifest, err error) {
	data, err := storage.Read(ctx, store, name+manifestSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return m, damage("its manifest is missing")
	} else if err != nil {
		return m, err
	}
	switch err = stored.Decode(store.Locate(name), data, manifestVersion, &m); {
	case stored.IsNewer(err):
		return m, err
	case err != nil || m.Name != name || slices.ContainsFunc(m.Files, func(f File) bool { return !filepath.IsLocal(f.Name) }):
		return m, damage("its manifest cannot be read")
	}
	return m, nil
}

func (m Manifest) write(ctx context.Context, store storage.Store) error {
	m.Version = manifestVersion
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return storage.Write(ctx, store, m.Name+manifestSuffix, string(data)+"\n")
}
