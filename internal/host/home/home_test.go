package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func TestSocketsAreNotInTMPDIRWhileThereIsAnotherPlace(t *testing.T) {
	for _, temporary := range []string{"", "/var/tmp/", "/tmp"} {
		t.Setenv("TMPDIR", temporary)
		dir := must(SocketFolder())
		if filepath.Dir(dir) == filepath.Clean(os.TempDir()) || !isOurs(dir) {
			t.Errorf("with TMPDIR=%s the folder is %s, and private: %v", temporary, dir, isOurs(dir))
		}
		Remove(dir)
	}
}

func TestScratchComesBackAfterACleaningAndGoesWithItsFolder(t *testing.T) {
	temporary, sockets := filepath.Join(t.TempDir(), "tmp"), must(SocketFolder())
	t.Setenv("TMPDIR", temporary)
	link := filepath.Join(sockets, "files")
	first := must(Scratch(link))
	if again := must(Scratch(link)); again != first || filepath.Dir(first) != temporary {
		t.Errorf("got %s, then %s", first, again)
	}
	// After the cleaning, its name is taken by a folder that others can enter.
	must(0, errors.Join(os.RemoveAll(temporary), os.MkdirAll(first, 0o755)))
	second := must(Scratch(link))
	if second == first || !isOurs(second) {
		t.Errorf("after a cleaning it is %s", second)
	}
	Remove(sockets)
	if exists(second) || exists(sockets) || !exists(first) {
		t.Error("Remove did not take just the folder and its own scratch")
	}
}

func TestOnlyAnOldFolderThatNobodyHoldsIsAbandoned(t *testing.T) {
	parent, old := t.TempDir(), time.Now().Add(-2*abandonedAfter)
	folder := func() string { return must(os.MkdirTemp(parent, socketPrefix)) } //nolint:usetesting // named
	held, fresh, left := folder(), folder(), folder()
	defer must(lockFolder(held)).Close()
	must(0, errors.Join(os.Chtimes(held, old, old), os.Chtimes(left, old, old)))
	removeAbandoned(parent)
	if !exists(held) || !exists(fresh) || exists(left) {
		t.Errorf("held %v, fresh %v, left %v", exists(held), exists(fresh), exists(left))
	}
}
