package pycmd

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/spec"
)

// launchers maps the programs and modules that start ranks of their own to their usual names.
var launchers = map[string]string{
	"torchrun": "torchrun", "torch.distributed.run": "torchrun", "torch.distributed.launch": "torch.distributed.launch",
	"accelerate-launch": "accelerate launch", "accelerate.commands.launch": "accelerate launch",
	"deepspeed": "deepspeed", "ds": "deepspeed", "deepspeed.launcher.runner": "deepspeed",
}

// withSubcommands is like launchers, for programs that launch under one subcommand: the last word of the name.
var withSubcommands = map[string]string{
	"accelerate": "accelerate launch", "accelerate.commands.accelerate_cli": "accelerate launch",
	"fabric": "fabric run",
	"corral": "corral torchrun",
}

// Launcher returns the name and the arguments of the launcher that a command line runs. The name is empty if it runs
// none.
func Launcher(program string, args []string) (string, []string) {
	if python, isPython := Parse(program, args); isPython {
		program, args = python.Script+python.Module, python.Args
	}
	program = filepath.Base(program)
	if name := withSubcommands[program]; len(args) > 0 && strings.HasSuffix(name, " "+args[0]) {
		return name, args[1:]
	}
	return launchers[program], args
}

// CheckLauncher fails if the command line is a launcher that would start a separate training in each of the role's
// ranks.
func CheckLauncher(role spec.Role, program string, args []string) error {
	name, args := Launcher(program, args)
	ranks := role.Procs * role.NumReplicas
	if name == "" || ranks < 2 || role.Procs == 1 && spansNodes(args) {
		return nil
	}
	script := "SCRIPT"
	if i := slices.IndexFunc(args, func(arg string) bool { return strings.HasSuffix(arg, ".py") }); i >= 0 {
		script = args[i]
	}
	return fmt.Errorf("each of the %d ranks would run %s, and so a separate training into the same files; "+
		"Corral starts the ranks itself, so leave %[2]s and its flags out, as in: corral run -j %[3]dx%[4]d %[5]s",
		ranks, name, role.NumReplicas, role.Procs, script)
}

// spansNodes reports whether a launcher's arguments may join it to those on other nodes.
func spansNodes(args []string) bool {
	for i, arg := range args {
		flag, value, joined := strings.Cut(strings.ReplaceAll(arg, "_", "-"), "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		switch flag {
		case "--nnodes", "--num-machines", "--num-nodes":
			return value != "1" && value != "1:1"
		case "--machine-rank", "--node-rank": // the count may be in a file
			return true
		}
	}
	return false
}
