package process

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Peer returns the id of the process at the other end of conn.
func Peer(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var peer *unix.Ucred
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid, cmp.Or(controlErr, err)
}

// CommandOf returns the command that started a process, with no Files.
func CommandOf(pid int) (Command, error) {
	folder := fmt.Sprintf("/proc/%d/", pid)
	path, pathErr := os.Readlink(folder + "exe")
	dir, dirErr := os.Readlink(folder + "cwd")
	argv, argvErr := os.ReadFile(folder + "cmdline")
	env, envErr := os.ReadFile(folder + "environ")
	split := func(list []byte) []string { return strings.Split(strings.TrimSuffix(string(list), "\x00"), "\x00") }
	return Command{Path: path, Dir: dir, Argv: split(argv), Env: split(env)}, cmp.Or(pathErr, dirErr, argvErr, envErr)
}

// inherited lists what a process gets from its parent, and that a fork of another process could not take on.
var inherited = []struct {
	name string
	read func(folder string) string
}{
	{"user", statusLines("Uid", "Gid", "Groups", "CapEff")},
	{"CPU affinity", statusLines("Cpus_allowed")},
	{"memory policy", func(folder string) string { return field(folder+"numa_maps", 1) }},
	{"priority", func(folder string) string { return field(folder+"stat", 18) + " " + field(folder+"stat", 40) }},
	{"debugger", statusLines("TracerPid")},
	{"sandbox", statusLines("NoNewPrivs", "Seccomp", "Seccomp_filters")},
	{"namespace", links("root", "ns/ipc", "ns/mnt", "ns/net", "ns/pid", "ns/user", "ns/uts")},
	{"control group", func(folder string) string { return readText(folder + "cgroup") }},
}

// Unlike names the first way in which the kernel treats a process unlike this one, such as its "CPU affinity", or
// returns "". It leaves out the limits and the umask, which any process can set.
func Unlike(pid int) string {
	for _, trait := range inherited {
		if trait.read(fmt.Sprintf("/proc/%d/", pid)) != trait.read("/proc/self/") {
			return trait.name
		}
	}
	return ""
}

// readText returns the start of a file, or "" if this kernel lacks it.
func readText(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text := make([]byte, 4096)
	n, _ := file.Read(text)
	return string(text[:n])
}

// field returns a word of a file, counting from 0.
func field(path string, position int) string {
	if words := strings.Fields(readText(path)); position < len(words) {
		return words[position]
	}
	return ""
}

func statusLines(names ...string) func(string) string {
	return func(folder string) (values string) {
		status := readText(folder + "status")
		for _, name := range names {
			values += statusField(status, name) + "\n"
		}
		return values
	}
}

func links(names ...string) func(string) string {
	return func(folder string) (targets string) {
		for _, name := range names {
			target, _ := os.Readlink(folder + name) // older kernels lack some
			targets += target
		}
		return targets
	}
}
