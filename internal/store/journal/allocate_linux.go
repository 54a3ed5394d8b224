package journal

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate reserves disk space for a file without changing its length.
func allocate(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}
