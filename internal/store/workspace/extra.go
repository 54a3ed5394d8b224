package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Expand returns the absolute paths that glob patterns match from dir. Each must match something.
func Expand(dir string, patterns []string) (paths []string, err error) {
	for _, pattern := range patterns {
		literal := pattern
		if !filepath.IsAbs(literal) {
			literal = filepath.Join(dir, pattern)
		}
		// A name that exists is taken literally. In a pattern, so are the folders before the first wildcard.
		matches := []string{filepath.Clean(literal)}
		if _, statErr := os.Lstat(literal); statErr != nil {
			base, rest := doublestar.SplitPattern(filepath.Clean(pattern))
			if !filepath.IsAbs(base) {
				base = filepath.Join(dir, base)
			}
			matches, err = doublestar.Glob(os.DirFS(base), rest)
			if err != nil {
				return nil, fmt.Errorf("%q is not a glob pattern", pattern)
			}
			for i, match := range matches {
				matches[i] = filepath.Join(base, match)
			}
			matches = slices.DeleteFunc(matches, func(match string) bool { return isCredentialBelow(base, match) })
		}
		if len(matches) == 0 || pattern == "" {
			return nil, fmt.Errorf("%q matches nothing in %s; check its spelling", pattern, dir)
		}
		paths = append(paths, matches...)
	}
	return paths, nil
}

// Add adds files and whole folders, whatever the ignore rules say, except for the credentials in those folders. If a
// path lies outside Root, Root moves up until it holds them all.
func (l *Listing) Add(paths []string) error {
	for _, added := range paths {
		for !within(l.Root, added) {
			if err := l.moveUp(); err != nil {
				return err
			}
		}
	}
	listed := map[string]int{".": -1}
	for i, e := range l.entries {
		listed[e.path] = i
	}
	var add func(name string) error
	add = func(name string) error {
		if i, known := listed[name]; known && (i < 0 || l.entries[i].Mode()&fs.ModeSymlink == 0) {
			return nil
		}
		if err := add(path.Dir(name)); err != nil {
			return err
		}
		// Stat follows links, so that a path which is named explicitly travels as its content.
		info, err := os.Stat(filepath.Join(l.Root, name))
		if err != nil {
			return err
		}
		if i, known := listed[name]; known {
			l.entries[i].FileInfo = info
		} else if info.IsDir() || info.Mode().IsRegular() {
			listed[name], l.entries = len(l.entries), append(l.entries, entry{name, info})
		}
		if info.Mode().IsRegular() {
			l.Files, l.Bytes = l.Files+1, l.Bytes+info.Size()
		}
		return nil
	}
	for _, added := range paths {
		top, _ := filepath.Rel(l.Root, added) // it is within
		if err := add(top); err != nil {
			return err
		}
		if info, _ := os.Stat(added); info != nil && !info.IsDir() {
			continue
		}
		err := fs.WalkDir(os.DirFS(added), ".", func(name string, found fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			_, known := listed[path.Join(top, name)]
			if !known && isCredentialBelow(added, filepath.Join(added, name)) {
				return l.leaveOutCredential(path.Join(top, name), found)
			}
			return add(path.Join(top, name))
		})
		if err != nil {
			return err
		}
	}
	l.LeftOut = slices.DeleteFunc(l.LeftOut, func(o Omission) bool { _, known := listed[o.Path]; return known })
	return nil
}

func within(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func (l *Listing) moveUp() error {
	info, err := os.Stat(l.Root)
	if err != nil {
		return err
	}
	name := filepath.Base(l.Root)
	for i := range l.entries {
		l.entries[i].path = path.Join(name, l.entries[i].path)
	}
	for i := range l.LeftOut {
		l.LeftOut[i].Path = path.Join(name, l.LeftOut[i].Path)
	}
	l.Root, l.entries = filepath.Dir(l.Root), slices.Insert(l.entries, 0, entry{name, info})
	return nil
}
