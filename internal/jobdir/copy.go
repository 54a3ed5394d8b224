package jobdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Copy implements scheduler.Scheduler.
func (s Store) Copy(_ context.Context, id, path, destination string) error {
	_, record, err := s.Open(id)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(record.Dir, path)
	}
	return CopyPath(path, destination)
}

// CopyPath copies as cp -r would, but never over a file.
func CopyPath(source, destination string) error {
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the job has no %s", source)
	} else if err != nil {
		return err
	}
	if existing, err := os.Stat(destination); err == nil && existing.IsDir() {
		destination = filepath.Join(destination, filepath.Base(source))
	}
	if existing, err := os.Stat(destination); err == nil && os.SameFile(info, existing) {
		return nil // the job wrote it here
	} else if err == nil {
		return fmt.Errorf("%s exists already; name another destination", destination)
	}
	if absolute, _ := filepath.Abs(destination); strings.HasPrefix(absolute, source+"/") {
		return fmt.Errorf("%s is inside %s; name another destination", destination, source)
	}
	if info.IsDir() {
		return os.CopyFS(destination, os.DirFS(source))
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(destination, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		_ = os.Remove(destination)
	}
	return err
}
