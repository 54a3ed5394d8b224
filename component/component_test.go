package component

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

func build(name string, args []string, defaults ...Default) (spec.App, []string, error) {
	c, err := Find(name)
	if err != nil {
		return spec.App{}, nil, err
	}
	return c.Build(args, defaults...)
}

func TestResourcePrecedence(t *testing.T) {
	for _, c := range []struct{ typed, configured, want string }{
		{"", "", "2 0 1024 unenforced []"},
		{"--cpu 0 --memMB 0", "", "2 0 1024 unenforced []"},
		{"--cpu 1 --gpu 1 --memMB 2G", "", "1 1 2048 []"},
		{"--memMB 1024", "", "2 0 1024 []"},
		{"-h aws_t3.medium", "", "2 0 3932 []"},
		{"-h aws_t3.medium --cpu 16 --gpu 4", "", "2 0 3932 [-h aws_t3.medium wins over --cpu and --gpu]"},
		{"-h aws_t3.medium", "gpu=4", "2 0 3932 []"},
		{"--gpu 0", "h=gpu.small", "8 0 32768 []"},
		{"", "h=gpu.small cpu=1", "8 1 32768 []"},
		{"--cpu 3", "cpu=1 memMB=64", "3 0 64 []"},
	} {
		var defaults []Default
		for _, pair := range strings.Fields(c.configured) {
			flag, value, _ := strings.Cut(pair, "=")
			defaults = append(defaults, Default{Flag: flag, Value: value})
		}
		app, warnings, err := build("dist.ddp", strings.Fields("--script a.py "+c.typed), defaults...)
		if err != nil {
			t.Fatal(err)
		}
		r := app.Roles[0].Resource
		got := fmt.Sprint(r.CPU, r.GPU, r.MemMB)
		if _, stated := r.StatedMemMB(); !stated {
			got += " unenforced"
		}
		got += fmt.Sprint(" ", warnings)
		if got != c.want {
			t.Errorf("%q over %q: got %s, want %s", c.typed, c.configured, got, c.want)
		}
	}
}

func TestShapesAndNames(t *testing.T) {
	for line, want := range map[string]string{
		"dist.ddp --script src/train.py":                "train train 1:1x2 [src/train.py]",
		"dist.ddp -j4 -m pkg.fit --name exp/run a":      "run fit 1:1x4 [-m pkg.fit a]",
		"dist.ddp -j 1:2x4 --name exp/ --script=-x.py":  "-x -x 1:2x4 [./-x.py]",
		"dist.spmd -m a":                                "a a 1:1x1 [-m a]",
		"dist.spmd -j 3 -h gpu.large -m a":              "a a 3:3x4 [-m a]",
		"dist.spmd -j 1:2 -h gpu.medium -m a":           "a a 1:2x2 [-m a]",
		"utils.python --num-replicas 2 -c pass -- -- x": "torchx_utils_python python 0:2x0 [-c pass -- x]",
	} {
		words := strings.Fields(line)
		app, _, err := build(words[0], words[1:])
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		r := app.Roles[0]
		got := fmt.Sprintf("%s %s %d:%dx%d %v", app.Name, r.Name, r.MinReplicas, r.NumReplicas, r.Procs, r.Args)
		if got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestAnAcceptedShapeCanRun(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var role spec.Role
		text := rapid.StringMatching(`([-+]?[0-3]?:)?([0-3]{0,2}x)?[-+ ]?[0-3]{0,2}`).Draw(t, "shape")
		if parseShape(text, &role) == nil && (role.Procs < 1 || role.MinReplicas < 1 ||
			role.NumReplicas < role.MinReplicas || strings.ContainsAny(text, "-+ ")) {
			t.Fatalf("%q gave %+v", text, role)
		}
	})
}

func TestTrailingArgumentsAreUntouched(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		args := rapid.SliceOf(proptest.Soup("-", "--", "j", "help", "script", "=", " ", ",", "'", "$")).Draw(t, "args")
		app, _, err := build("dist.ddp", append([]string{"--script", "a.py", "--"}, args...))
		if err != nil || !slices.Equal(app.Roles[0].Args[1:], args) {
			t.Fatalf("got %+v, %v", app, err)
		}
	})
}

func TestAnyCommandLineGivesAnAppOrOneLine(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		c := rapid.SampledFrom(All()).Draw(t, "component")
		line := proptest.Soup("-", "--", "-j ", "-m ", "--env ", "--debug ", "--gpu ", "-h ", "--tee ", "2", "x", "=",
			"a ", " ", "é").Draw(t, "line")
		app, _, err := c.Build(strings.Split(line, " "))
		if err == nil && len(app.Roles) != 1 || err != nil && strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %+v, %v", app, err)
		}
	})
}

func TestNewRefusesAFieldThatCannotBeAFlag(t *testing.T) {
	defer func() {
		if problem := fmt.Sprint(recover()); !strings.Contains(problem, "field Done: a flag cannot be a chan bool") {
			t.Errorf("got %s", problem)
		}
	}()
	New("bad", "", func(*Builder, struct{ Done chan bool }) (spec.App, error) { return spec.App{}, nil })
}
