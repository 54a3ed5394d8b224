package journal

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file that much of the disk, and leaves its length alone.
func allocate(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}
