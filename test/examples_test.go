package test

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheRolesExample(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "CORRALCONFIG=")
	run := u.command("corral", "run", "job.yaml")
	run.Dir = "../examples/roles"
	u.matches(&run.start().exits(0).stdout, `^\[tally/0\] mean of 3: 3\.1[345]`)
}

func TestTheComponentExampleNeedsNoCorralBinary(t *testing.T) {
	u := newUser(t, "show.py", "import sys; print(*sys.argv[1:])")
	team := filepath.Join(u.dir, "team")
	if output, err := exec.Command("go", "build", "-o", team, "../examples/component").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	run := u.command(team, "run", "team.seeds", "--seeds", "2", "-h", "team.small", "--script", "show.py", "--", "--lr", "1")
	u.matches(&run.start().exits(0).stdout, `^\[seed/0\] --seed 0 --lr 1$`, `^\[seed/1\] --seed 1 --lr 1$`)
	u.matches(&u.corral(0, "describe", "last").stdout, "512 MiB")
}
