package preflight

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/corral-ml/corral/spec"
)

func TestAMissingScriptIsAnObstacleUnlessSomethingMayProvideIt(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "train.py"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		script, setup, image string
		accepted             bool
	}{
		{script: "train.py", accepted: true},
		{script: "absent.py"},
		{script: "absent.py", setup: "fetch", accepted: true},
		{script: "absent.py", image: "trainer"},
		{script: "/app/absent.py"},
		{script: "/app/absent.py", image: "trainer", accepted: true},
	} {
		err := Script(dir, spec.Role{Entrypoint: "python", Args: []string{c.script}, Setup: c.setup, Image: c.image})
		if (err == nil) != c.accepted {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestOneMachineTakesOnlySoManyProcesses(t *testing.T) {
	for procs, accepted := range map[int]bool{maxProcesses / 2: true, maxProcesses/2 + 1: false} {
		err := Size(spec.App{Roles: []spec.Role{{NumReplicas: 2, Procs: procs, Resource: spec.NullResource()}}})
		if (err == nil) != accepted {
			t.Errorf("2x%d: got %v", procs, err)
		}
	}
}
