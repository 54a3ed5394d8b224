package saves

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A search is bounded, since a restart waits for it and a data set may be in its way.
const (
	mostEntries   = 20_000
	mostPerFolder = 2000
	mostDepth     = 6
	searchLimit   = time.Second
)

// walk visits the files at and under roots, the shallowest first. It follows links, such as one to a scratch disk.
func walk(roots, skipped []string, visit func(path string)) {
	left, deadline, seen := mostEntries, time.Now().Add(searchLimit), map[string]bool{}
	for depth := 0; depth < mostDepth && len(roots) > 0; depth++ {
		var deeper []string
		for _, root := range roots {
			if seen[root] || slices.Contains(skipped, root) {
				continue
			}
			seen[root] = true
			entries, isFolder := list(root)
			if !isFolder {
				visit(root)
			}
			for _, entry := range entries {
				left--
				if left < 0 || time.Now().After(deadline) {
					return
				}
				switch path := filepath.Join(root, entry.Name()); {
				case entry.Type().IsRegular():
					visit(path)
				case (entry.IsDir() || entry.Type() == fs.ModeSymlink) && !isToolFolder(entry.Name()):
					deeper = append(deeper, path)
				}
			}
		}
		roots = deeper
	}
}

// list returns a folder's first entries. One that cannot be read has none.
func list(path string) (entries []fs.DirEntry, isFolder bool) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return nil, false
	}
	if folder, err := os.Open(path); err == nil {
		defer folder.Close()
		entries, _ = folder.ReadDir(mostPerFolder)
	}
	return entries, true
}
