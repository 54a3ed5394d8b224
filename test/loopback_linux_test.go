package test

import (
	"strings"
	"testing"
)

// listening.py prints the addresses on which its own process listens, in the hex of /proc.
const listeningScript = `
import os, socket, sys
import torch, torch.distributed as dist

def show(label):
    dist.all_reduce(torch.ones(1))
    own = set()
    for fd in os.listdir("/proc/self/fd"):
        try:
            own.add(os.readlink(f"/proc/self/fd/{fd}"))
        except OSError:
            pass
    rows = [line.split() for table in ("tcp", "tcp6") for line in open(f"/proc/net/{table}")]
    found = [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    if dist.get_rank() == 0:
        print(label, "listens", len(found), *sorted(set(found)), os.environ.get("NCCL_SOCKET_IFNAME"))
    dist.barrier()

if __name__ == "__main__":
    dist.init_process_group("gloo")
    show("env")
    # A second use of the port shares the store.
    place = f"?rank={dist.get_rank()}&world_size={dist.get_world_size()}"
    shared = next(dist.rendezvous("env://"))
    show("shared")
    del shared
    dist.destroy_process_group()
    dist.init_process_group("gloo", f"tcp://{socket.gethostname()}:{os.environ['CORRAL_PORT_OWN']}{place}")
    show("tcp")
`

func (u *user) checkLoopback(command, preload string) {
	u.write("listening.py", listeningScript)
	u.write("job.yaml", "roles: {a: {procs: 2, ports: {own: 0}, preload: "+preload+", command: "+command+"}}")
	// Rank 0 has the store's listener and Gloo's.
	got := u.run(0, "job.yaml").stdout.String()
	u.matches(got, "env listens 2 ", "shared listens 2 ", "tcp listens")
	if strings.Count(got, " 0100007F lo\n") != 3 ||
		strings.Contains(got, "00000000") {
		u.Errorf("it listens beyond 127.0.0.1:\n%s", got)
	}
}

func TestAOneMachineJobListensOnlyOnLoopback(t *testing.T) {
	newUser(t).checkLoopback("[python, listening.py]", "auto")
}

func init() {
	slowConformance["loopback, cold and behind a wrapper"] = func(u *user, _ backEnd) {
		u.checkLoopback("python listening.py && true", "none")
	}
}
