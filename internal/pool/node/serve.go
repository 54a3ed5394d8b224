package node

import (
	"context"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/pool/head"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/transport/wire"
	"github.com/corral-ml/corral/spec"
)

// A Site is what an agent lends its node.
type Site struct {
	Role     spec.Role
	Replica  int
	Settings protocol.Settings
	// Host is where other nodes reach this one, and Bind the address that it listens on.
	Hostname, Host, Bind string
	Key                  wire.Key
	// Socket is a free path, short and in a private folder, as is any that starts with it.
	Socket, WorkDir string
	Env             process.Env
	Reaper          *process.Reaper
	Recorder        *logs.Recorder
	// Writes brings the changes that forked actors make to their environments.
	Writes <-chan Write

	// The first replica has the head. Carriers brings it the others' connections, and Finish ends the job.
	Carriers <-chan net.Conn
	Finish   func()
	// DialHead is for the others.
	DialHead Dialer
	// DeathRecord encodes a dead actor as a line of the job's reports.
	DeathRecord func(protocol.DeadActor) []byte
}

// A Write is a change that a process has made to its environment.
type Write struct {
	PID int
	warm.Write
}

// Serve runs a node until ctx ends or it loses the head, and returns once its actors are gone.
func Serve(ctx context.Context, site Site) error {
	n := newNode(protocol.Host{Hostname: site.Hostname, Replica: site.Replica, Socket: site.Socket, Resources: site.resources()})
	n.key, n.crew = site.Key, newCrew(n, site)
	defer n.Close()
	defer n.crew.disband()
	if err := n.listen(); err != nil {
		return err
	}
	if site.Replica == 0 {
		n.lead(head.New(site.Settings, site.Role.NumReplicas, site.Finish))
	} else if err := n.follow(ctx, site); err != nil {
		return err
	}
	for {
		select {
		case carrier := <-site.Carriers:
			go n.serveCarrier(carrier)
		case write := <-site.Writes:
			n.crew.observe(write)
		case <-ctx.Done():
			return nil
		case <-n.ctx.Done():
			return n.Err()
		}
	}
}

func (n *Node) follow(ctx context.Context, site Site) error {
	listener, err := n.key.Listen(net.JoinHostPort(site.Bind, "0"))
	if err != nil {
		return err
	}
	go n.accept(listener, n.serveCarrier)
	n.host.Address = net.JoinHostPort(site.Host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	return n.join(ctx, 0, site.DialHead)
}

// resources returns what the replica's allocation holds, which may be far less than its machine.
func (s Site) resources() protocol.Amounts {
	cpus, statedCPU := s.Role.Resource.StatedCPU()
	memoryMB, statedMemory := s.Role.Resource.StatedMemMB()
	switch {
	case statedCPU:
	case s.Settings.Local:
		// GOMAXPROCS knows of a container's limit, and NumCPU of affinity.
		cpus = max(1, min(runtime.GOMAXPROCS(0), runtime.NumCPU())/s.Role.NumReplicas)
	default:
		cpus = 1 // what the schedulers are asked for
	}
	if !statedMemory {
		memoryMB = s.unstatedMB(cpus)
	}
	amounts := protocol.Amounts{
		protocol.CPU: float64(cpus), protocol.Memory: float64(memoryMB) * units.MB, protocol.GPU: float64(len(s.ownGPUs()) + len(s.borrowedGPUs())),
	}
	for name, amount := range s.Settings.Resources {
		amounts[name] = amount
	}
	return amounts
}

// unstatedMB returns the memory that Slurm gave by default, or else a share of the machine's.
func (s Site) unstatedMB(cpus int) int {
	machine := memory.MachineMB()
	perNode, _ := strconv.Atoi(os.Getenv("SLURM_MEM_PER_NODE"))
	perCPU, _ := strconv.Atoi(os.Getenv("SLURM_MEM_PER_CPU"))
	if given := max(perNode, perCPU*cpus); given > 0 {
		machine = min(machine, given)
	}
	if s.Settings.Local {
		return machine / s.Role.NumReplicas
	}
	return machine
}

// ownGPUs returns the names of the GPUs that the scheduler gave. A container sees only those, counting from 0.
func (s Site) ownGPUs() (names []string) {
	count, _ := s.Role.Resource.StatedGPU()
	if list := s.Env[gpu.VisibleVariable]; list != "" {
		names = strings.Split(list, ",")
		return names[:min(count, len(names))]
	}
	for index := range count {
		names = append(names, strconv.Itoa(index))
	}
	return names
}

func (s Site) borrowedGPUs() []gpu.Device {
	if s.Replica != 0 {
		return nil
	}
	return s.Settings.Borrowed
}
