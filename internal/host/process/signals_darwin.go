package process

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Catches reports whether a process has a handler for a signal.
func Catches(pid int, signal syscall.Signal) bool {
	entry, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && signal < 32 && entry.Proc.P_sigcatch&(1<<(signal-1)) != 0
}

// Blocks cannot see into other processes here.
func Blocks(int, syscall.Signal) bool { return false }

// SignalMainThread needs Linux.
func SignalMainThread(int, syscall.Signal) error { return errors.ErrUnsupported }

// HasOpen cannot see into other processes here.
func HasOpen(int, string) bool { return false }

// IsSuspended reports whether a signal or a debugger has stopped a process.
func IsSuspended(pid int) bool {
	entry, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && entry.Proc.P_stat == suspended
}

const suspended = 4 // SSTOP
