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

// lessons is a file of what earlier starts of the same code on the same
// interpreter found out too late. Losing it costs one more warning.
type lessons string

// lessonsFor names the file after the code, so that an edit starts afresh, as does a new release's judgement.
func lessonsFor(dir, interpreter string, preloads, files []string) lessons {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q", pycmd.Version(), interpreter, preloads)
	for _, path := range files {
		code, _ := os.ReadFile(path) // an unreadable file is an empty one
		fmt.Fprintf(digest, "%q %d %s", path, len(code), code)
	}
	return lessons(filepath.Join(dir, fmt.Sprintf("warm-%x.json", digest.Sum(nil)[:12])))
}

const lessonsVersion = 1

type lessonsFile struct {
	Version int     `json:"v"`
	Writes  []Write `json:"writes"`
}

// load passes over a file that is missing, damaged or newer.
func (l lessons) load() []Write {
	var file lessonsFile
	if data, _ := os.ReadFile(string(l)); versions.Decode(string(l), data, lessonsVersion, &file) != nil {
		return nil
	}
	return file.Writes
}

// add records that write changed a variable that the preloads read.
func (l lessons) add(write Write) error {
	known := l.load()
	if !slices.Contains(known, write) {
		known = append(known, write)
	}
	if err := os.MkdirAll(filepath.Dir(string(l)), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteJSON(string(l), lessonsFile{lessonsVersion, known})
}
