package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func (u *user) buildExample(name string) string {
	program := filepath.Join(u.dir, "built", name)
	u.goBuild(program, "../examples/"+name)
	return program
}

// goBuild builds a package or files against this checkout, with make build's flags, so that there is little to compile.
func (u *user) goBuild(program string, sources ...string) {
	build := exec.Command("go", append([]string{"build", "-trimpath", "-ldflags=-s -w", "-o", program}, sources...)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		u.Fatalf("%v: %s", err, output)
	}
}

func TestTheRolesExample(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "CORRALCONFIG=")
	run := u.command("corral", "run", "job.yaml")
	run.Dir = "../examples/roles"
	u.matches(&run.start().exits(0).stdout, `^\[tally/0\] mean of 3: 3\.1[345]`)
}

func TestTheComponentExampleNeedsNoCorralBinary(t *testing.T) {
	u := newUser(t, "show.py", "import sys; print(*sys.argv[1:])")
	run := u.command(u.buildExample("component"), "run", "team.seeds", "--seeds", "2", "-h", "team.small", "--script",
		"show.py", "--", "--lr", "1")
	u.matches(&run.start().exits(0).stdout, `^\[seed/0\] --seed 0 --lr 1$`, `^\[seed/1\] --seed 1 --lr 1$`)
	u.matches(&u.corral(0, "describe", "last").stdout, "512 MiB")
}
