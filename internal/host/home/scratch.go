package home

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const scratchPrefix = "corral-scratch-"

var scratchMu sync.Mutex

// Scratch returns a private folder in TMPDIR, for large files that can be made again. Link is a path in a socket
// folder, where Scratch keeps a symlink so that Remove finds the folder. Call it before each use: it returns the same
// folder for the same link, unless TMPDIR has been cleaned.
func Scratch(link string) (string, error) {
	scratchMu.Lock()
	defer scratchMu.Unlock()
	if dir, found := scratchAt(link); found {
		return dir, nil
	}
	parent, err := filepath.Abs(os.TempDir())
	if err = errors.Join(err, os.MkdirAll(parent, 0o700), os.RemoveAll(link)); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, scratchPrefix)
	if err != nil {
		return "", err
	}
	return dir, os.Symlink(dir, link)
}

// scratchAt follows a link. It refuses a folder that someone else created under the same name after a cleaning.
func scratchAt(link string) (dir string, found bool) {
	dir, err := os.Readlink(link)
	return dir, err == nil && strings.HasPrefix(filepath.Base(dir), scratchPrefix) && isOurs(dir)
}

// Remove removes a socket folder, or a path in one, with the scratch folders that belong to it.
func Remove(path string) {
	links := []string{path}
	if isOurs(path) {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			links = append(links, filepath.Join(path, entry.Name()))
		}
	}
	for _, link := range links {
		if dir, found := scratchAt(link); found {
			_ = os.RemoveAll(dir) // the system cleans up whatever stays
		}
	}
	_ = os.RemoveAll(path)
}
