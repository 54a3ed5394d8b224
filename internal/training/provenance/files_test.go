package provenance

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestACommandsSourcesAreWhatItRunsAndNotWhatItWrites(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{
		"train.py": "import os, data as d\ndef f():\n    from nets import (\n  resnet,\n)\n",
		"run.sh":   "sed s/a/b/ x > made.py; python made.py; python -m nets.blocks\n",

		"nets/__init__.py": "", "nets/resnet.py": "from .blocks import Block\n", "nets/blocks.py": "",
		"nets/unused.py": "", "data.py": "", "plot.py": "", "made.py": "",
		"in.yaml": "", "out.yaml": "", "solve": "", "c.json": "", "r.json": "",
	})
	for command, want := range map[string]string{
		"python train.py":            "data.py nets/__init__.py nets/blocks.py nets/resnet.py train.py",
		"solver --cfg c.json r.json": "c.json",
		"sh run.sh":                  "nets/__init__.py nets/blocks.py run.sh",
		"./solve --config=in.yaml --output out.yaml": "in.yaml solve",
	} {
		files := Files(dir, Sources(dir, strings.Fields(command)))
		if got := strings.Join(slices.Sorted(maps.Keys(files)), " "); got != want {
			t.Errorf("%s: got %s, want %s", command, got, want)
		}
	}
}

func TestACommentIsNoChange(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{"a.py": "x = 1\n", "b.py": "# why\n\nx = 1\n", "c.py": "x = 2\n"})
	parts := Files(dir, []string{"a.py", "b.py", "c.py"})
	if parts["a.py"] != parts["b.py"] || parts["a.py"] == parts["c.py"] {
		t.Error(parts)
	}
}
