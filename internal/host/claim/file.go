package claim

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/poll"
)

// ErrHeld means that another process holds a file's lock.
var ErrHeld = errors.New("it is locked")

// Lock creates a file if needed, and locks it until it is closed. If another process holds the lock for longer than
// wait, it fails with ErrHeld. On a file system without locks, it succeeds.
func Lock(ctx context.Context, path string, wait time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var pacer poll.Pacer
	for errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		if pacer.Wait(ctx, false) != nil {
			_ = file.Close() // nothing was written
			return nil, ErrHeld
		}
	}
	return file, nil
}

// Locked reports whether any process holds a file's lock. The kernel drops a lock however its holder ends.
func Locked(path string) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, os.NewSyscallError("flock", err)
}
