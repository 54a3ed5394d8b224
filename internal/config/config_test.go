package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

func TestFilesAreMergedKeyByKey(t *testing.T) {
	const home, project, torchx = "home/" + FileName, "project/" + FileName, "project/" + torchxFileName
	type files map[string]string
	for _, c := range []struct {
		name  string
		files files
		want  string
	}{
		{
			"the project beats home, and the caller beats both",
			files{home: "[slurm]\npartition=home\naccount=home\ncomment=home", project: "[slurm]\npartition=project"},
			"map[account:home comment:given partition:project]",
		},
		{
			"Corral's file beats TorchX's",
			files{torchx: "[slurm]\npartition=torchx\naccount=torchx", project: "[slurm]\npartition=project"},
			"map[account:torchx comment:given partition:project]",
		},
		{
			"the nearest folder hides those above it",
			files{project: "[slurm]\naccount=project", "project/sub/" + FileName: "[slurm]\npartition=sub"},
			"map[comment:given partition:sub]",
		},
		{"None unsets", files{home: "[slurm]\naccount=a", project: "[slurm]\naccount=None"}, "account:<nil>"},
		{
			"an unknown key is an error", files{project: "[cli:run]\nschedular=x"}, `error: ` + project +
				":2: unknown key",
		},
		{"but in TorchX's file a warning", files{torchx: "[ray]\n[slurm]\naccount=a"}, "(skipped)"},
		{"a bad value is an error there too", files{torchx: "[resource:r]\ncpu=many"}, "error: " + torchx + ":2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			t.Setenv("HOME", filepath.Join(root, "home"))
			for _, variable := range []string{"CORRALCONFIG", "TORCHXCONFIG"} {
				t.Setenv(variable, "")
				_ = os.Unsetenv(variable)
			}
			for path, text := range c.files {
				path = filepath.Join(root, path)
				_ = os.MkdirAll(filepath.Dir(path), 0o700)
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			r, err := runner.New()
			if err != nil {
				t.Fatal(err)
			}
			options, warnings, err := JobOptions(r, root+"/project/sub", "slurm", spec.RunConfig{"comment": "given"})
			got := strings.ReplaceAll(fmt.Sprintf("%v %v error: %v", options.Config, warnings, err), root+"/", "")
			if !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
