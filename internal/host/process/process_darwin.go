package process

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// CanAdopt says whether orphaned descendants become children of a Reaper.
const CanAdopt = false

func adoptOrphans() error { return nil }

func sessionAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// Environ cannot see into other processes here.
func Environ(int) []string { return nil }

func listProcesses() []Info {
	const zombie = 5 // SZOMB
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	list := make([]Info, len(all))
	for i, entry := range all {
		pid := int(entry.Proc.P_pid)
		session, _ := unix.Getsid(pid)
		list[i] = Info{
			PID: pid, Parent: int(entry.Eproc.Ppid), Session: session,
			IgnoresTerm: entry.Proc.P_sigignore&(1<<(syscall.SIGTERM-1)) != 0,
			Suspended:   entry.Proc.P_stat == suspended,
			dead:        entry.Proc.P_stat == zombie,
		}
	}
	return list
}
