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
	"slices"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/store/storage"
)

// transfers is how many files move at a time.
const transfers = 4

// ListFiles lists a folder, or one file. It also returns the folder that the names are relative to.
func ListFiles(given string) (folder string, names []string, err error) {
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
		info, err := os.Stat(filepath.Join(given, name))
		if err != nil || !info.Mode().IsRegular() || !utf8.ValidString(name) {
			return fmt.Errorf("%q is not a file, or a link to one, with a name in UTF-8", filepath.Join(given, name))
		}
		names = append(names, name)
		return nil
	})
	return given, names, err
}

// A Copy names a file to read, and perhaps to store.
type Copy struct {
	Name string
	// SumOnly marks a file that another rank stores.
	SumOnly bool
}

// A Sum tells a file from another rank's file of the same name. It needs a second CRC, because all files of one size
// that end in their own CRC-32C have the same CRC-32C.
type Sum struct {
	File
	CRC32 uint32
}

// Upload copies files from a folder to the store's folder called into, and returns their sums.
func Upload(ctx context.Context, from string, copies []Copy, store storage.Store, into string) ([]Sum, error) {
	files := make([]Sum, len(copies))
	err := inParallel(ctx, len(copies), func(ctx context.Context, i int) error {
		file, err := os.Open(filepath.Join(from, copies[i].Name))
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		content := &checksumReader{ctx: ctx, from: file, Sum: Sum{File: File{Name: copies[i].Name}}}
		if copies[i].SumOnly {
			_, err = io.Copy(io.Discard, content)
		} else {
			err = store.Put(ctx, path.Join(into, copies[i].Name), content, info.Size())
		}
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%s shrank while it was being stored; finish writing it before the report", file.Name())
		}
		files[i] = content.Sum
		return err
	})
	return files, err
}

// Fetch returns a folder on this machine that holds the checkpoint. One in S3 is downloaded into cache, once.
func Fetch(ctx context.Context, store storage.Store, m Manifest, cache string) (string, error) {
	return fetchShared(ctx, store, m, cache, atomicfile.RenameTree)
}

// FetchFor is Fetch for a rank. Its cache is made only when needed, and need not survive a crash. A rank that has
// variants gets a folder of its own there, with links to the files.
func FetchFor(
	ctx context.Context, store storage.Store, m Manifest, makeCache func() (string, error), rank int,
) (shared string, err error) {
	files, varied := m.filesOf(rank)
	_, local := store.(storage.Folder)
	cache := ""
	if varied || !local {
		cache, err = makeCache()
		if err != nil {
			return "", err
		}
	}
	shared, err = fetchShared(ctx, store, m, cache, os.Rename)
	if err != nil || !varied {
		return shared, err
	}
	folder := filepath.Join(cache, RankFolder(m.Name, rank))
	return folder, fillFolder(folder, files, os.Rename, func(staging string) error {
		var remote []storedFile
		for _, file := range files {
			link, target := filepath.Join(staging, file.Name), filepath.Join(shared, file.Name)
			if local {
				target = store.Locate(file.path)
			} else if file.path != path.Join(m.Name, file.Name) {
				remote = append(remote, file)
				continue
			}
			if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o777), os.Symlink(target, link)); err != nil {
				return err
			}
		}
		return download(ctx, store, m, remote, staging)
	})
}

type renamer func(from, to string) error

func fetchShared(ctx context.Context, store storage.Store, m Manifest, cache string, rename renamer) (string, error) {
	if _, local := store.(storage.Folder); local {
		return store.Locate(m.Name), os.MkdirAll(store.Locate(m.Name), 0o777) // it may have no files
	}
	folder := filepath.Join(cache, m.Name)
	files, _ := m.filesOf(noRank)
	return folder, fillFolder(folder, files, rename, func(staging string) error {
		return download(ctx, store, m, files, staging)
	})
}

// fillFolder creates a folder atomically, unless it has all its files already. A cleaner of old temporary files may
// have removed some.
func fillFolder(folder string, files []storedFile, rename renamer, fill func(staging string) error) error {
	missing := func(file storedFile) bool {
		info, err := os.Stat(filepath.Join(folder, file.Name))
		return err != nil || info.Size() != file.Size
	}
	if _, err := os.Stat(folder); err == nil && !slices.ContainsFunc(files, missing) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(folder), os.MkdirAll(filepath.Dir(folder), 0o700)); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(folder), storage.PartialPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := fill(staging); err != nil {
		return err
	}
	return rename(staging, folder)
}

func download(ctx context.Context, store storage.Store, m Manifest, files []storedFile, into string) error {
	if err := verify(ctx, files, store, storage.Scratch{Folder: storage.Folder(into)}); err != nil {
		return fmt.Errorf("download %s: %w", store.Locate(m.Name), err)
	}
	return nil
}

// verify checks every file against its sum, and copies it to another store if one is given.
func verify(ctx context.Context, files []storedFile, store, to storage.Store) error {
	return inParallel(ctx, len(files), func(ctx context.Context, i int) error {
		want := files[i].File
		file, err := store.Open(ctx, files[i].path)
		if errors.Is(err, fs.ErrNotExist) {
			return damageError(want.Name + " is missing")
		} else if err != nil {
			return err
		}
		defer file.Close()
		content := &checksumReader{ctx: ctx, from: file, Sum: Sum{File: File{Name: want.Name}}}
		if to != nil {
			if err := to.Put(ctx, want.Name, content, want.Size); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		switch _, err := io.Copy(io.Discard, content); {
		case err != nil:
			return err
		case content.Size != want.Size:
			return damageError(fmt.Sprintf("%s has %d bytes, and had %d", want.Name, content.Size, want.Size))
		case content.File != want:
			return damageError(want.Name + " has changed")
		}
		return nil
	})
}

func inParallel(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// A checksumReader sums what is read through it.
type checksumReader struct {
	ctx  context.Context
	from io.Reader
	Sum
}

func (s *checksumReader) Read(data []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.from.Read(data)
	s.Size, s.CRC32C = s.Size+int64(n), crc32.Update(s.CRC32C, crc32.MakeTable(crc32.Castagnoli), data[:n])
	s.CRC32 = crc32.Update(s.CRC32, crc32.IEEETable, data[:n])
	return n, err
}
