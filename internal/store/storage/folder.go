package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corral-ml/corral/internal/host/atomicfile"
)

// PartialPrefix starts the name of a file that is being written, or whose writer was killed.
const PartialPrefix = ".partial-"

// A Folder is a Store on a file system. Its files get the usual modes, as the user's umask allows.
type Folder string

// Locate implements Store.
func (f Folder) Locate(name string) string { return filepath.Join(string(f), name) }

// Put implements Store.
func (f Folder) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	return f.put(ctx, name, content, size, true)
}

// A Scratch is a Folder that does not wait for the disk, for files that mean nothing after a crash.
type Scratch struct{ Folder }

// Put implements Store.
func (s Scratch) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	return s.put(ctx, name, content, size, false)
}

func (f Folder) put(ctx context.Context, name string, content io.Reader, size int64, durable bool) error {
	mkdirAll, rename := os.MkdirAll, os.Rename
	if durable {
		mkdirAll, rename = atomicfile.MkdirAll, atomicfile.Rename
	}
	path := f.Locate(name)
	if err := mkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), PartialPrefix+rand.Text())
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if _, err = io.CopyN(file, content, size); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close(), ctx.Err()); err == nil {
		err = rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}

// Move implements Store.
func (f Folder) Move(_ context.Context, from, to string) error {
	if err := atomicfile.MkdirAll(filepath.Dir(f.Locate(to)), 0o777); err != nil {
		return err
	}
	return atomicfile.Rename(f.Locate(from), f.Locate(to))
}

// Open implements Store.
func (f Folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(f.Locate(name))
}

// List implements Store. It also makes NFS forget which names it has found missing.
func (f Folder) List(context.Context) (names []string, err error) {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// Remove implements Store.
func (f Folder) Remove(_ context.Context, name string) error { return os.RemoveAll(f.Locate(name)) }
