package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestContentIsSyncedBeforeItsRenameAndTheFolderAfter(t *testing.T) {
	defer func(original func(*os.File) error) { syncFile = original }(syncFile)
	for want, act := range map[string]func() error{
		`^\.partial-\d+ \.\+$`: func() error { return Write("new", nil) },
		`^$`:                   func() error { return Publish("new", nil) },
		`^\.\+ new\+$`:         func() error { return MkdirAll("new/inner", 0o700) },
		`^old old/file \.\+$`: func() error {
			return errors.Join(os.Mkdir("old", 0o700), os.WriteFile("old/file", nil, 0o600), RenameTree("old", "new"))
		},
	} {
		t.Chdir(t.TempDir())
		var synced []string // with a plus once the new name exists
		syncFile = func(file *os.File) error {
			name := filepath.Clean(file.Name())
			if _, err := os.Stat("new"); err == nil {
				name += "+"
			}
			synced = append(synced, name)
			return nil
		}
		if err := act(); err != nil || !regexp.MustCompile(want).MatchString(strings.Join(synced, " ")) {
			t.Errorf("synced %q with error %v, want %s", synced, err, want)
		}
	}
}

func TestAFolderThatCannotBeSyncedIsNoErrorButAFailingDiskIs(t *testing.T) {
	defer func(original func(*os.File) error) { syncFile = original }(syncFile)
	for fault, want := range map[error]error{syscall.EINVAL: nil, syscall.ENOTSUP: nil, syscall.EIO: syscall.EIO} {
		syncFile = func(*os.File) error { return fault }
		if err := Sync(t.TempDir()); !errors.Is(err, want) {
			t.Errorf("%v gave %v", fault, err)
		}
	}
}
