package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/corral-ml/corral/internal/storage"
)

// transfers is how many files move at a time.
const transfers = 4

// Survey lists what a rank has given: a folder, or one file. It returns the folder that the names start at.
func Survey(given string) (folder string, names []string, err error) {
	info, err := os.Stat(given)
	if err != nil {
		return "", nil, err
	} else if info.Mode().IsRegular() {
		return filepath.Dir(given), []string{filepath.Base(given)}, nil
	}
	err = fs.WalkDir(os.DirFS(given), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if info, err := os.Stat(filepath.Join(given, name)); err != nil || !info.Mode().IsRegular() || !utf8.ValidString(name) {
			return fmt.Errorf("%q is not a file, or a link to one, with a name in UTF-8", filepath.Join(given, name))
		}
		names = append(names, name)
		return nil
	})
	return given, names, err
}

// A Copy says to read a file, and perhaps to store it.
type Copy struct {
	Name string
	// SumOnly marks a file that another rank stores.
	SumOnly bool
}

// Upload copies files from a folder to the store's folder called into, and returns their sums.
func Upload(ctx context.Context, from string, copies []Copy, store storage.Store, into string) ([]File, error) {
	files := make([]File, len(copies))
	err := each(ctx, len(copies), func(ctx context.Context, i int) error {
		file, err := os.Open(filepath.Join(from, copies[i].Name))
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		content := &summer{ctx: ctx, from: file, File: File{Name: copies[i].Name}}
		if copies[i].SumOnly {
			_, err = io.Copy(io.Discard, content)
		} else if err = store.Put(ctx, path.Join(into, copies[i].Name), content, info.Size()); errors.Is(err, io.EOF) {
			err = fmt.Errorf("%s shrank while it was being stored; finish writing it before the report", file.Name())
		}
		files[i] = content.File
		return err
	})
	return files, err
}

// Fetch returns a folder on this machine that holds the checkpoint. One in S3 is downloaded into cache, once.
func Fetch(ctx context.Context, store storage.Store, m Manifest, cache string) (string, error) {
	if _, here := store.(storage.Folder); here {
		return store.Locate(m.Name), os.MkdirAll(store.Locate(m.Name), 0o777) // it may have no files
	}
	folder := filepath.Join(cache, m.Name)
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	landing, err := os.MkdirTemp(cache, storage.PartialPrefix)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(landing)
	if err := m.read(ctx, store, storage.Scratch{Folder: storage.Folder(landing)}); err != nil {
		return "", fmt.Errorf("download %s: %w", store.Locate(m.Name), err)
	}
	return folder, os.Rename(landing, folder)
}

// read checks every file against its sum, and copies it to another store if one is given.
func (m Manifest) read(ctx context.Context, store, to storage.Store) error {
	return each(ctx, len(m.Files), func(ctx context.Context, i int) error {
		want := m.Files[i]
		file, err := store.Open(ctx, path.Join(m.Name, want.Name))
		if errors.Is(err, fs.ErrNotExist) {
			return damage(want.Name + " is missing")
		} else if err != nil {
			return err
		}
		defer file.Close()
		content := &summer{ctx: ctx, from: file, File: File{Name: want.Name}}
		if to != nil {
			if err := to.Put(ctx, want.Name, content, want.Size); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		switch _, err := io.Copy(io.Discard, content); {
		case err != nil:
			return err
		case content.Size != want.Size:
			return damage(fmt.Sprintf("%s has %d bytes, and had %d", want.Name, content.Size, want.Size))
		case content.File != want:
			return damage(want.Name + " has changed")
		}
		return nil
	})
}

func each(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// A summer describes what has been read through it.
type summer struct {
	ctx  context.Context
	from io.Reader
	File
}

func (s *summer) Read(data []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.from.Read(data)
	s.Size, s.CRC32C = s.Size+int64(n), crc32.Update(s.CRC32C, crc32.MakeTable(crc32.Castagnoli), data[:n])
	return n, err
}
