// Package checkpoint keeps a run's checkpoints in storage. Each is a folder of the
// user's files, and counts only once a manifest beside it lists them.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/store/versions"
)

const (
	manifestVersion = 1
	manifestSuffix  = ".json"
	ranksSuffix     = ".ranks"
)

// A Manifest commits a checkpoint.
type Manifest struct {
	Version int `json:"v"`
	// Name is the name of its folder.
	Name    string    `json:"name"`
	Job     string    `json:"job"`
	Attempt int       `json:"attempt"`
	Time    time.Time `json:"time"`
	// Sharded says that several ranks gave parts.
	Sharded bool `json:"sharded,omitempty"`
	// Parts is how many of the attempt's Ranks gave one. Early manifests have neither.
	Parts int `json:"parts,omitempty"`
	Ranks int `json:"ranks,omitempty"`
	// Unconfirmed says that it may yet turn out to lack a part, so the checkpoint before it must be kept.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Extra marks a save by fewer ranks between a run's sharded checkpoints. It is kept, but not resumed from.
	Extra bool `json:"extra,omitempty"`
	// Extras has the file names, with "#" for numbers, of the extra saves that came before this sharded checkpoint.
	Extras  []string        `json:"extras,omitempty"`
	Metrics json.RawMessage `json:"metrics"`
	// NonFinite names the metrics that were NaN or infinite when any of its ranks last reported them.
	NonFinite []string `json:"non_finite,omitempty"`
	// Files are the files in its folder. Where ranks gave different files of one name, it holds the lowest rank's.
	Files    []File    `json:"files"`
	Variants []Variant `json:"variants,omitempty"`
}

// A File is one file of a checkpoint.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

// A Variant is a file that some ranks gave, and get back, instead of the common file of that name.
type Variant struct {
	File
	// Holder is the rank in whose folder it is stored.
	Holder int   `json:"holder"`
	Ranks  []int `json:"ranks"`
}

// RanksFolder returns the folder, beside a checkpoint's own, that has its variants.
func RanksFolder(name string) string { return name + ranksSuffix }

// RankFolder returns the folder within RanksFolder that has one rank's variants.
func RankFolder(name string, holder int) string { return fmt.Sprint(RanksFolder(name), "/", holder) }

// A storedFile is a file and its path in the store.
type storedFile struct {
	File
	path string
}

// filesOf returns the files that a rank gets.
func (m Manifest) filesOf(rank int) (files []storedFile, varied bool) {
	own := map[string]bool{}
	for _, v := range m.Variants {
		if slices.Contains(v.Ranks, rank) {
			files, own[v.Name] = append(files, m.locate(v)), true
		}
	}
	for _, file := range m.Files {
		if !own[file.Name] {
			files = append(files, storedFile{file, path.Join(m.Name, file.Name)})
		}
	}
	return files, len(own) > 0
}

func (m Manifest) locate(v Variant) storedFile {
	return storedFile{v.File, path.Join(RankFolder(m.Name, v.Holder), v.Name)}
}

// noRank gets no variants.
const noRank = -1

func (m Manifest) allFiles() []storedFile {
	files, _ := m.filesOf(noRank)
	for _, v := range m.Variants {
		files = append(files, m.locate(v))
	}
	return files
}

// A damageError says that a checkpoint is not as it was written. Storage that does not answer is not damage.
type damageError string

func (d damageError) Error() string { return string(d) }

func isDamage(err error) bool { return errors.As(err, new(damageError)) }

// ReadManifest returns the manifest of the checkpoint with that name.
func ReadManifest(ctx context.Context, store storage.Store, name string) (m Manifest, err error) {
	data, err := storage.Read(ctx, store, name+manifestSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return m, damageError("its manifest is missing")
	} else if err != nil {
		return m, err
	}
	err = versions.Decode(store.Locate(name), data, manifestVersion, &m)
	escapes := func(file storedFile) bool { return !filepath.IsLocal(file.Name) }
	switch {
	case versions.IsNewer(err):
		return m, err
	case err != nil || m.Name != name || slices.ContainsFunc(m.allFiles(), escapes):
		return m, damageError("its manifest cannot be read")
	}
	return m, nil
}

func (m Manifest) write(ctx context.Context, store storage.Store, suffix string) error {
	m.Version = manifestVersion
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return storage.Write(ctx, store, m.Name+suffix, string(data)+"\n")
}
