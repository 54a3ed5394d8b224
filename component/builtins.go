package component

import (
	"errors"
	"slices"
	"strconv"

	"github.com/corral-ml/corral/spec"
)

func builtins() map[string]*Component {
	byName := map[string]*Component{}
	for _, c := range []*Component{
		define("dist.ddp", "Run a PyTorch script as one process group, with torchrun's variables", ddp),
		define("dist.spmd", "Run a PyTorch script with one rank for each GPU of a named resource", spmd),
		define("utils.python", "Run Python, as plain processes", python),
		define("utils.sh", "Run a command through sh, each word as it is typed", shell),
		define("utils.binary", "Run a program", binary),
		define("utils.echo", "Print a message", echo),
		define("utils.touch", "Create a file, or update its time", touch),
		define("utils.copy", "Copy one file between paths or fsspec URLs", copyFile),
		define("utils.booth", "Store the value of the Booth function, a toy objective for tuning", booth),
	} {
		byName[c.Name] = c
	}
	return byName
}

// smallRole returns a role with the utilities' default resource, which has one CPU.
func smallRole(name, entrypoint string, args ...string) spec.Role {
	resource := spec.DefaultResource()
	resource.CPU = 1
	return spec.Role{Name: name, Entrypoint: entrypoint, Args: args, NumReplicas: 1, Resource: resource}
}

// replicated holds the flags of the utilities that run the user's own program.
type replicated struct {
	Args        []string `flag:"..."`
	NumReplicas int      `default:"1" help:"how many copies to run"`
	ResourceFlags
	supervision
}

func (o replicated) app(b *Builder, name string, role spec.Role, more ...func(*spec.Role) error) (spec.App, error) {
	resource, err := b.Resource(o.ResourceFlags)
	if err != nil {
		return spec.App{}, err
	}
	if resource.Defaulted.CPU {
		resource.CPU = role.Resource.CPU
	}
	role.Args, role.NumReplicas, role.Resource = slices.Concat(role.Args, o.Args), o.NumReplicas, resource
	return oneRole(name, role, append(more, o.apply)...)
}

type pythonOptions struct {
	Module string `flag:"m" help:"the module to run"`
	Code   string `flag:"c" help:"the code to run"`
	Script string `help:"the file to run"`
	Name   string `default:"torchx_utils_python" help:"the job's name"`
	replicated
	container
}

func python(b *Builder, o pythonOptions) (spec.App, error) {
	role := smallRole("python", "python")
	switch {
	case o.Module != "" && o.Code+o.Script == "":
		role.Args, role.Env = []string{"-m", o.Module}, map[string]string{"HYDRA_MAIN_MODULE": o.Module}
	case o.Code != "" && o.Module+o.Script == "":
		role.Args = []string{"-c", o.Code}
	case o.Script != "" && o.Module+o.Code == "":
		role.Args = []string{asOperand(o.Script)}
	default:
		return spec.App{}, errors.New("give exactly one of -m MODULE, -c CODE and --script FILE")
	}
	return o.app(b, o.Name, role, o.contain)
}

type shellOptions struct {
	Entrypoint string `help:"a program to give the words to, in place of sh"`
	replicated
	container
}

func shell(b *Builder, o shellOptions) (spec.App, error) {
	role := smallRole("sh", o.Entrypoint)
	if o.Entrypoint == "" {
		if len(o.Args) == 0 {
			return spec.App{}, errors.New("utils.sh needs a command, as in: corral run utils.sh echo hello")
		}
		role = smallRole("sh", "sh", "-c", `"$@"`, "sh")
	}
	return o.app(b, "sh", role, o.contain)
}

type binaryOptions struct {
	Entrypoint string `required:"true" help:"the program to run"`
	Name       string `default:"torchx_utils_binary" help:"the job's name"`
	replicated
}

func binary(b *Builder, o binaryOptions) (spec.App, error) {
	return o.app(b, o.Name, smallRole("binary", o.Entrypoint))
}

type echoOptions struct {
	Msg         string `default:"hello world" help:"the message"`
	NumReplicas int    `default:"1" help:"how many copies to run"`
	Image       string `help:"the container image"`
}

func echo(_ *Builder, o echoOptions) (spec.App, error) {
	// echo would take a message of "-n" for an option.
	role := smallRole("echo", "printf", `%s\n`, o.Msg)
	role.NumReplicas, role.Image = o.NumReplicas, o.Image
	return oneRole("echo", role)
}

type touchOptions struct {
	File  string `required:"true" help:"the file"`
	Image string `help:"the container image"`
}

func touch(_ *Builder, o touchOptions) (spec.App, error) {
	role := smallRole("touch", "touch", asOperand(o.File))
	role.Image = o.Image
	return oneRole("touch", role)
}

type copyOptions struct {
	Src string `required:"true" help:"the file to copy"`
	Dst string `required:"true" help:"the file to write"`
	container
}

func copyFile(_ *Builder, o copyOptions) (spec.App, error) {
	const name = "torchx-utils-copy"
	return oneRole(name, smallRole(name, "python", "-m", "corral._copy", o.Src, o.Dst), o.contain)
}

type boothOptions struct {
	X1          float64 `required:"true" help:"the first coordinate"`
	X2          float64 `required:"true" help:"the second coordinate"`
	TrialIdx    int     `default:"0" help:"the name of the result's file"`
	TrackerBase string  `help:"the folder for that file (default a temporary one)"`
	Image       string  `help:"the container image"`
}

func booth(_ *Builder, o boothOptions) (spec.App, error) {
	const name = "torchx-utils-booth"
	number := func(x float64) string { return strconv.FormatFloat(x, 'g', -1, 64) }
	role := smallRole(name, "python", "-m", "corral._booth", number(o.X1), number(o.X2), strconv.Itoa(o.TrialIdx),
		o.TrackerBase)
	role.Image = o.Image
	return oneRole(name, role)
}
