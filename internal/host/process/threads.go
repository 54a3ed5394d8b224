package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// A Thread is what one thread of a process has done so far.
type Thread struct {
	ID int
	// Written counts the bytes that it has written to any file or pipe. CPU is known only if there are any.
	Written int64
	CPU     time.Duration
}

// Threads lists a process's threads. The main one has the process's id.
func Threads(pid int) (threads []Thread) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // it may have gone
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		thread := Thread{ID: id, Written: WrittenBy(pid, id)}
		if thread.Written > 0 {
			thread.CPU = threadCPU(pid, id)
		}
		threads = append(threads, thread)
	}
	return threads
}

// WrittenBy returns how many bytes a thread has written, or 0 where the kernel does not count them.
func WrittenBy(pid, thread int) (written int64) {
	counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/io", pid, thread))
	_, _ = fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", new(int64), &written)
	return written
}

// Name returns the start of the name of a process's program, or "" if that is not known.
func Name(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // it may have gone
	return strings.TrimSuffix(string(name), "\n")
}
