package jobdir

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/claim"
)

func submitLock(home string) string { return filepath.Join(home, "submitting") }

// HoldSubmits keeps jobs from being recorded until the file is closed, so that none starts to use a snapshot that is
// being removed.
func HoldSubmits(ctx context.Context, home string) (*os.File, error) {
	const longestSubmit = time.Minute
	lock, err := claim.Lock(ctx, submitLock(home), longestSubmit)
	if errors.Is(err, claim.ErrHeld) {
		err = errors.New("jobs are being submitted all the time; try again later")
	}
	return lock, err
}

// beginSubmit waits for any HoldSubmits to end, and blocks the next until end is called. If it cannot take the lock,
// the submit goes ahead without it.
func beginSubmit(home string) (end func()) {
	_ = os.MkdirAll(home, 0o700) // recording the job reports any error
	file, err := os.OpenFile(submitLock(home), os.O_RDWR|os.O_CREATE, 0o600)
	if err == nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_SH)
	}
	return func() { _ = file.Close() }
}
