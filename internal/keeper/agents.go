package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/agent"
	"github.com/corral-ml/corral/internal/coordinator"
	"github.com/corral-ml/corral/internal/gpu"
	"github.com/corral-ml/corral/internal/process"
	"github.com/corral-ml/corral/internal/reexec"
	"github.com/corral-ml/corral/internal/wire"
)

// loopback keeps a local job's own traffic off the network.
const loopback = "127.0.0.1"

type agentProcess struct {
	id           coordinator.ReplicaID
	child        *process.Child
	instructions *wire.Sender[agent.Instruction]
}

// startAgents starts one agent for each replica, sharing out the claims.
func (k *keeper) startAgents(sockets string, claims []gpu.Claim) error {
	app, request := k.record.App, k.record.Request
	k.exits = make(chan *agentProcess)
	for roleIndex, role := range app.Roles {
		for replica := range role.NumReplicas {
			config := agent.Config{
				JobID: k.record.Handle.ID, App: app, Role: roleIndex, Replica: replica, Env: process.Env{},
				Host: loopback, KeyFile: k.dir.Key(), AddressFile: k.dir.Address(), JournalFile: k.dir.Journal(),
				Socket:  filepath.Join(sockets, strconv.Itoa(len(k.agents))),
				WorkDir: k.record.Dir, LogDir: k.dir.LogDir(k.record), SDKDir: k.sdkDir, CacheDir: k.cacheDir,
			}
			locks := []*os.File{k.alive}
			if count, stated := role.Resource.StatedGPU(); stated && request.AssignGPUs {
				var names []string
				for _, claim := range claims[:count] {
					names, locks = append(names, claim.Name), append(locks, claim.File)
				}
				claims, config.Env[gpu.VisibleVariable] = claims[count:], strings.Join(names, ",")
				config.Env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID" // nvidia-smi's order
			}
			if err := k.startAgent(config, locks); err != nil {
				return fmt.Errorf("start the agent of %s/%d: %w", role.Name, replica, err)
			}
		}
	}
	return nil
}

func (k *keeper) startAgent(config agent.Config, locks []*os.File) error {
	id := coordinator.ReplicaID{Role: config.App.Roles[config.Role].Name, Replica: config.Replica}
	// The arguments are only for people who read ps.
	path, argv, err := reexec.Command(agent.Mode, fmt.Sprintf("%s/%s/%d", config.JobID, id.Role, id.Replica))
	if err != nil {
		return err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	child, err := k.reaper.Start(process.Command{
		Path: path, Argv: argv, Env: os.Environ(), Files: append([]*os.File{os.Stdin, os.Stdout, os.Stderr, theirs}, locks...),
	})
	if err = errors.Join(err, theirs.Close()); err != nil {
		return err
	}
	started := &agentProcess{id: id, child: child, instructions: wire.NewSender[agent.Instruction](ours)}
	config.Locks = len(locks)
	started.instructions.Send(agent.Instruction{Config: &config})
	k.agents = append(k.agents, started)
	go func() {
		child.Wait()
		k.exits <- started
	}()
	return nil
}

func (k *keeper) instruct(instruction agent.Instruction) {
	for _, a := range k.agents {
		a.instructions.Send(instruction)
	}
}
