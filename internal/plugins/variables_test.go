package plugins

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestTheIndexFollowsTheVariablesThatPlugInsRead(t *testing.T) {
	site := t.TempDir()
	t.Setenv("CORRAL_HOME", t.TempDir())
	t.Setenv("PYTHONPATH", site)
	if err := os.Mkdir(filepath.Join(site, "team-1.dist-info"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"team-1.dist-info/entry_points.txt": "[corral.named_resources]\nteam.big = team:big",
		"team.py":                           "import os, corral.specs\nbig = corral.specs.Resource(int(os.getenv('CPUS')), 0, 512)",
	} {
		if err := os.WriteFile(filepath.Join(site, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, cpus := range []int{3, 5} {
		t.Setenv("CPUS", strconv.Itoa(cpus))
		if index := Installed(t.Context()); index.Resources["team.big"].CPU != cpus {
			t.Errorf("want %d CPUs, got %+v", cpus, index)
		}
	}
}
