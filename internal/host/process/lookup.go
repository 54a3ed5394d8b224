package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNotFound marks a program that does not exist, as opposed to one that cannot run.
var ErrNotFound = errors.New("not found")

// Find returns the absolute path of a program, as a shell in dir with the given
// PATH would find it. "python" falls back to "python3".
func Find(program, dir, path string) (string, error) {
	absolute := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	if strings.ContainsRune(program, '/') {
		return absolute(program), runnable(program, absolute(program))
	}
	names := []string{program}
	if program == "python" {
		names = append(names, "python3")
	}
	for _, name := range names {
		for _, folder := range filepath.SplitList(path) {
			if candidate := absolute(filepath.Join(folder, name)); runnable(name, candidate) == nil {
				return candidate, nil
			}
		}
	}
	next := "install it or give its path"
	if runnable(program, absolute(program)) == nil {
		next = "write ./" + program + " for the one in this folder"
	}
	return "", fmt.Errorf("program %q is %w on PATH; %s", program, ErrNotFound, next)
}

func runnable(name, path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("program %q is %w in %s; check its path", name, ErrNotFound, filepath.Dir(path))
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%q is a folder; name a program", name)
	case unix.Access(path, unix.X_OK) != nil:
		return fmt.Errorf("program %q is not executable; run chmod +x on it", name)
	}
	return nil
}
