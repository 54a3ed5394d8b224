package component

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/spec"
)

// distributed holds what dist.ddp and dist.spmd share.
type distributed struct {
	Args     []string          `flag:"..."`
	Script   string            `help:"the Python file to run"`
	Module   string            `flag:"m" help:"the Python module to run, in place of --script"`
	NoPython bool              `help:"run --script as a program of its own"`
	Name     string            `help:"the job's name, as RUN or EXPERIMENT/RUN (default the script's)"`
	Metadata map[string]string `help:"notes to keep with the job"`
	Debug    bool              `help:"set PyTorch's and NCCL's debugging variables"`
	supervision
	container
}

type ddpOptions struct {
	Shape string `flag:"j" default:"1x2" help:"the size, as RANKS, REPLICASxRANKS or MIN:MAXxRANKS, such as 4 or 2x8"`
	distributed
	ResourceFlags
	Tee         int    `default:"3" help:"streams to show as well as log: 0 none, 1 stdout, 2 stderr, 3 both"`
	RdzvPort    int    `help:"the first attempt's MASTER_PORT, if it is free (default any)"`
	RdzvBackend string `help:"accepted for TorchX's sake; Corral's coordinator does the rendezvous"`
	RdzvConf    string `help:"accepted for TorchX's sake, and has no effect"`
}

func ddp(b *Builder, o ddpOptions) (spec.App, error) {
	role := spec.Role{}
	if err := parseShape(o.Shape, &role); err != nil {
		return spec.App{}, b.locate("j", err)
	}
	var err error
	role.Resource, err = b.Resource(o.ResourceFlags)
	if err != nil {
		return spec.App{}, err
	}
	if o.Tee < 0 || o.Tee > 3 {
		return spec.App{}, fmt.Errorf("--tee is 0, 1, 2 or 3, not %d", o.Tee)
	}
	role.Mute = [][]spec.Stream{{spec.Stdout, spec.Stderr}, {spec.Stderr}, {spec.Stdout}, nil}[o.Tee]
	if o.RdzvPort != 0 {
		role.Ports = map[string]int{spec.StorePort: o.RdzvPort}
	}
	if o.RdzvConf != "" || o.RdzvBackend != "" && o.RdzvBackend != "c10d" {
		b.Warnf("--rdzv_backend and --rdzv_conf have no effect: Corral's coordinator does the rendezvous")
	}
	return o.app(role)
}

type spmdOptions struct {
	Shape string `flag:"j" default:"1x1" help:"REPLICAS, each with a rank for every GPU, or REPLICASxRANKS"`
	H     string `flag:"h" default:"gpu.small" help:"a named resource for each replica"`
	distributed
}

func spmd(b *Builder, o spmdOptions) (spec.App, error) {
	resource, err := b.Resource(ResourceFlags{H: o.H})
	if err != nil {
		return spec.App{}, err
	}
	role, shape := spec.Role{Resource: resource}, o.Shape
	if !strings.Contains(shape, "x") {
		if resource.GPU < 1 {
			return spec.App{}, fmt.Errorf("-j %s means a rank for each GPU, and %s has none; write -j %[1]sxRANKS",
				shape, o.H)
		}
		shape += "x" + strconv.Itoa(resource.GPU)
	}
	if err := parseShape(shape, &role); err != nil {
		return spec.App{}, b.locate("j", err)
	}
	if role.Procs < resource.GPU {
		b.Warnf("%s has %d GPUs, but -j %s starts only %d ranks on it", o.H, resource.GPU, shape, role.Procs)
	}
	return o.app(role)
}

// parseShape reads the value of -j into role.
func parseShape(text string, role *spec.Role) error {
	replicas, procs, found := strings.Cut(text, "x")
	if !found {
		replicas, procs = "1", text
	}
	least, most, found := strings.Cut(replicas, ":")
	if !found {
		most = least
	}
	var numbers []int
	for _, part := range []string{least, most, procs} {
		number, err := strconv.ParseUint(part, 10, 31)
		if err != nil {
			return fmt.Errorf("-j %s is not RANKS, REPLICASxRANKS or MIN:MAXxRANKS; write, say, -j 2x4", text)
		}
		numbers = append(numbers, int(number))
	}
	role.MinReplicas, role.NumReplicas, role.Procs = numbers[0], numbers[1], numbers[2]
	switch {
	case slices.Contains(numbers, 0):
		return fmt.Errorf("-j %s would run nothing; each number must be at least 1", text)
	case role.MinReplicas > role.NumReplicas:
		return fmt.Errorf("-j %s has a minimum of %s replicas above its maximum of %s; write MIN:MAXxRANKS", text,
			least, most)
	}
	return nil
}

func (o distributed) app(role spec.Role) (spec.App, error) {
	stem := strings.TrimSuffix(filepath.Base(o.Script), filepath.Ext(o.Script))
	switch {
	case (o.Script == "") == (o.Module == ""):
		return spec.App{}, errors.New("give exactly one of --script FILE and -m MODULE")
	case o.NoPython && o.Module != "":
		return spec.App{}, errors.New("--no_python runs a program, so give --script in place of -m")
	case o.NoPython:
		role.Entrypoint, role.Args = o.Script, o.Args
	case o.Module != "":
		stem = o.Module[strings.LastIndexByte(o.Module, '.')+1:]
		role.Entrypoint, role.Args = "python", slices.Concat([]string{"-m", o.Module}, o.Args)
	default:
		role.Entrypoint, role.Args = "python", slices.Concat([]string{asOperand(o.Script)}, o.Args)
	}
	role.Name = cmp.Or(strings.Trim(stem, "."), "main")
	experiment, run, found := strings.Cut(o.Name, "/")
	if !found {
		experiment, run = "", o.Name
	}
	run = cmp.Or(run, role.Name)
	role.Env = map[string]string{
		"TORCHX_TRACKING_EXPERIMENT_NAME": cmp.Or(experiment, "default-experiment"), "TORCHX_TRACKING_RUN_NAME": run,
	}
	app, err := oneRole(run, role, o.apply, o.contain)
	if err == nil && o.Debug {
		maps.Copy(app.Roles[0].Env, map[string]string{
			"CUDA_LAUNCH_BLOCKING": "1", "NCCL_DESYNC_DEBUG": "1", "TORCH_DISTRIBUTED_DEBUG": "DETAIL",
			"TORCH_SHOW_CPP_STACKTRACES": "1",
		})
	}
	if err == nil {
		nameRun(&app.Roles[0], o.Name)
	}
	app.Metadata = o.Metadata
	return app, err
}

// asOperand keeps a path from being read as an option.
func asOperand(path string) string {
	if strings.HasPrefix(path, "-") {
		return "./" + path
	}
	return path
}
