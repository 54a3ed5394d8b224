package warm

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/pycmd"
	"github.com/corral-ml/corral/internal/store/versions"
)

// A lateWritesFile is the path of a file that lists the writes which came too late for a template in earlier starts of
// the same code on the same interpreter. Losing it costs one more warning.
type lateWritesFile string

// lateWritesFor names the file after the code and Corral's version, so that an edit or an upgrade starts afresh.
func lateWritesFor(dir, interpreter string, preloads, files []string) lateWritesFile {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q", pycmd.Version(), interpreter, preloads)
	for _, path := range files {
		code, _ := os.ReadFile(path) // an unreadable file is an empty one
		fmt.Fprintf(digest, "%q %d %s", path, len(code), code)
	}
	return lateWritesFile(filepath.Join(dir, fmt.Sprintf("warm-%x.json", digest.Sum(nil)[:12])))
}

const lateWritesVersion = 1

type storedWrites struct {
	Version int     `json:"v"`
	Writes  []Write `json:"writes"`
}

// load ignores a file that is missing, damaged or newer.
func (l lateWritesFile) load() []Write {
	var file storedWrites
	data, _ := os.ReadFile(string(l))
	if versions.Decode(string(l), data, lateWritesVersion, &file) != nil {
		return nil
	}
	return file.Writes
}

// add records that write changed a variable that the preloads read.
func (l lateWritesFile) add(write Write) error {
	known := l.load()
	if !slices.Contains(known, write) {
		known = append(known, write)
	}
	if err := os.MkdirAll(filepath.Dir(string(l)), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteJSON(string(l), storedWrites{lateWritesVersion, known})
}
