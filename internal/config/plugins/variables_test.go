package plugins

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestTheIndexFollowsWhatPlugInsRead(t *testing.T) {
	for input, expression := range map[string]string{
		"a variable": "os.getenv('CPUS')",
		"a file":     "pathlib.Path(__file__).with_name('cpus').read_text()",
		"a program":  "subprocess.check_output(['cat', __file__.replace('team.py', 'cpus')])",
	} {
		t.Run(input, func(t *testing.T) {
			site := t.TempDir()
			t.Setenv("CORRAL_HOME", t.TempDir())
			t.Setenv("PYTHONPATH", site)
			write := func(name, text string) {
				if err := os.WriteFile(filepath.Join(site, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if err := os.Mkdir(filepath.Join(site, "team-1.dist-info"), 0o700); err != nil {
				t.Fatal(err)
			}
			write("team-1.dist-info/entry_points.txt", "[corral.named_resources]\nteam.big = team:big")
			write("team.py", "import os, pathlib, subprocess, corral.specs\nbig = corral.specs.Resource(int("+
				expression+"), 0, 512)")
			for _, cpus := range []int{3, 16} {
				if strings.Contains(expression, "CPUS") {
					t.Setenv("CPUS", strconv.Itoa(cpus))
				}
				write("cpus", strconv.Itoa(cpus))
				index := Installed(t.Context())
				if index.Resources["team.big"].CPU != cpus || index.Volatile != (input == "a program") {
					t.Errorf("want %d CPUs, got %+v", cpus, index)
				}
			}
		})
	}
}
