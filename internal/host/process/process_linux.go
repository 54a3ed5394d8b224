package process

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CanAdopt says whether orphaned descendants become children of a Reaper.
const CanAdopt = true

func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func sessionAttributes(diesWithParent bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setsid: true}
	if diesWithParent {
		attributes.Pdeathsig = syscall.SIGKILL
	}
	return attributes
}

// listProcesses reads all of /proc, since many kernels have no "children" files.
func listProcesses() []Info {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	var list []Info
	buffer := make([]byte, 2048)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		fd, err := unix.Open("/proc/"+name+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, buffer)
		_ = unix.Close(fd)
		if info, ok := parseStat(pid, buffer[:max(n, 0)]); ok {
			list = append(list, info)
		}
	}
	return list
}

// Environ returns the NAME=value entries that a process was started with.
func Environ(pid int) []string {
	entries, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ") // it may have gone
	return strings.Split(string(entries), "\x00")
}

func parseStat(pid int, stat []byte) (Info, bool) {
	// Positions after the command's name, which may hold spaces and brackets.
	const state, parent, session, times, threads, ignored = 0, 1, 3, 11, 17, 30
	const tick = 10 * time.Millisecond // on every architecture that we build for
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= ignored {
		return Info{}, false
	}
	number := func(position int) int {
		n, _ := strconv.Atoi(fields[position])
		return n
	}
	return Info{
		PID: pid, Parent: number(parent), Session: number(session),
		CPU:         time.Duration(number(times)+number(times+1)+number(times+2)+number(times+3)) * tick,
		IgnoresTerm: number(ignored)&(1<<(syscall.SIGTERM-1)) != 0,
		Suspended:   fields[state] == "T" || fields[state] == "t", InIO: fields[state] == "D",
		// A process whose first thread has exited shows as a zombie while others run.
		dead: (fields[state] == "Z" || fields[state] == "X") && number(threads) <= 1,
	}, true
}
