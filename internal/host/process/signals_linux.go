package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Catches reports whether a process has a handler for a signal.
func Catches(pid int, signal syscall.Signal) bool { return inMask(pid, "SigCgt", signal) }

// Blocks reports whether a process's main thread is holding a signal back.
func Blocks(pid int, signal syscall.Signal) bool { return inMask(pid, "SigBlk", signal) }

func inMask(pid int, field string, signal syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have gone
	mask, _ := strconv.ParseUint(statusField(string(status), field), 16, 64)
	return mask&(1<<(signal-1)) != 0
}

// statusField returns a value from the text of /proc/PID/status.
func statusField(status, name string) string {
	_, rest, _ := strings.Cut(status, "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// SignalMainThread sends a signal that no other thread can take.
func SignalMainThread(pid int, signal syscall.Signal) error { return unix.Tgkill(pid, pid, signal) }

// HasOpen reports whether a file is among the first that a process opened.
func HasOpen(pid int, path string) bool {
	const early = 32
	wanted, err := os.Stat(path)
	for fd := 3; fd < early && err == nil; fd++ {
		// Compare the name first, since a stat of a file on a stuck mount would hang.
		link := fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
		if target, _ := os.Readlink(link); strings.HasSuffix(target, wanted.Name()) {
			if info, err := os.Stat(link); err == nil && os.SameFile(info, wanted) {
				return true
			}
		}
	}
	return false
}

// IsSuspended reports whether a signal or a debugger has stopped a process.
func IsSuspended(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	info, _ := parseStat(pid, stat)
	return info.Suspended
}
