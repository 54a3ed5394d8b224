package frame

import (
	"os"

	"golang.org/x/sys/unix"
)

// anonymousFile is outside /dev/shm, whose size containers keep small.
func anonymousFile() (*os.File, error) {
	fd, err := unix.MemfdCreate(SegmentName, unix.MFD_CLOEXEC)
	if err != nil {
		return unlinkedFile() // a sandbox may forbid the call
	}
	return os.NewFile(uintptr(fd), SegmentName), nil
}
