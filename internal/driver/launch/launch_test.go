package launch

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/config"
	"github.com/corral-ml/corral/internal/text/flags"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// inEmptyFolder returns a finder that has no Python, and so no plug-ins.
func inEmptyFolder(t *testing.T) *Finder {
	t.Chdir(t.TempDir())
	t.Setenv("PATH", t.TempDir())
	t.Setenv("CORRAL_HOME", t.TempDir())
	return NewFinder(t.Context(), nil, func([]string) {})
}

func TestParseTarget(t *testing.T) {
	finder := inEmptyFolder(t)
	if err := os.WriteFile("tool", nil, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ configured, line, want string }{
		{"", "a.py -j 2", "dist.ddp [--script=a.py -j=1 -- -j 2]"},
		{"", "--own -j 2 a.py x", "dist.ddp [-j=2 --script=a.py -- x]"},
		{"", "-m pkg --own", "dist.ddp [-m=pkg -j=1 -- --own]"},
		{"", "tool", "dist.ddp [--script=tool --no_python=true -j=1 --]"},
		{"", "utils.echo --msg hi", "utils.echo [--msg hi]"},
		{"", "utils.ecko", `no such file, and unknown component "utils.ecko"; did you mean`},
		{"", "absent", "no such program on PATH"},
		{"", "job.yaml", `job file "job.yaml" does not exist`},
		{"", "", "name a script"},
		{"utils.echo", "--msg hi", "utils.echo [--msg=hi]"},
		{"utils.echo", "a.py", "dist.ddp [--script=a.py -j=1 --]"},
		{"absent", "", "[cli:run] in the config"},
		{"absent", "a.py", "dist.ddp [--script=a.py -j=1 --]"},
	} {
		own := flags.NewSet()
		own.Bool("own", false, "")
		target, err := ParseTarget(own, strings.Fields(c.line), c.configured, finder)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(target.Component.Name, " ", target.args)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q with the default %q: got %s, want %s", c.line, c.configured, got, c.want)
		}
	}
}

func TestARequestBecomesAJob(t *testing.T) {
	finder := inEmptyFolder(t)
	r, err := runner.New()
	if err != nil {
		t.Fatal(err)
	}
	files := &config.Config{Options: map[string]spec.RunConfig{"slurm": {"partition": "file", "account": "file"}}}
	describe := func(text string, typed Options) (string, error) {
		request, err := ReadRequest(strings.NewReader(text))
		if err != nil {
			return "", err
		}
		target, err := request.Target(finder)
		if err != nil {
			return "", err
		}
		job, err := target.Job(r, files, finder, request.Under(typed))
		if err != nil {
			return "", err
		}
		role := job.App.Roles[0]
		return fmt.Sprintf("%v image=%s %v %v", role.Args, role.Image, job.Options.Config, job.Warnings), nil
	}
	const echo, app = `"component_name":"utils.echo"`, `"app":{"roles":[{"image":"i"}]}`
	const onSlurm = `,"scheduler":"slurm","scheduler_args":{"partition":"request"}`
	for _, c := range []struct {
		fields string
		typed  Options
		want   string
	}{
		{echo + `,"component_args":{"msg":"named"}`, Options{}, " named]"},
		{echo + `,"component_args":{"msg":"named"},"component_args_str":["--msg","word"]`, Options{}, " word]"},
		{echo + onSlurm, Options{}, "map[account:file partition:request]"},
		{echo + onSlurm, Options{Config: map[string]string{"partition": "typed"}}, "partition:typed"},
		{echo + `,"scheduler":"slurm"`, Options{Scheduler: "docker"}, "image=" + torchxImage},
		{app + onSlurm, Options{}, "image i is not used"},
		{app + `,"scheduler":"docker"`, Options{}, "image=i map[] []"},
		{echo + `,"workspace":"/"`, Options{}, "the workspace is not used"},
		{echo + `,"workspace":"absent"`, Options{}, "is not a folder"},
		{echo + "," + app, Options{}, "needs either"},
		{echo + `,"schedular":""`, Options{}, "unknown field"},
	} {
		if got := fmt.Sprint(describe("{"+c.fields+"}", c.typed)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.fields, got, c.want)
		}
	}
}
