package pycmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/text/suggest"
)

// CheckScript fails if the command's script does not exist. A relative path starts at dir.
func (c Command) CheckScript(dir string) error {
	path := c.Script
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	_, err := os.Stat(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var scripts []string
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".py" {
			scripts = append(scripts, entry.Name())
		}
	}
	next := "check its path"
	if nearest, plausible := suggest.Nearest(filepath.Base(path), scripts); plausible {
		next = fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Errorf("script %q is not in %s; %s", filepath.Base(path), filepath.Dir(path), next)
}

// findModule prints "missing" only if the module surely does not exist, and imports none of the user's code. It assumes
// that a package which edits its own __path__ has the module.
const findModule = `
import sys
from importlib.machinery import PathFinder
top, *rest = sys.argv[1].split(".")
spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
for name in rest:
    if spec and spec.origin and b"__path__" in open(spec.origin, "rb").read():
        break
    spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or []))
print("found" if spec else "missing")
`

// CheckModule fails if the command runs a module that the interpreter cannot find.
func (c Command) CheckModule(ctx context.Context, interpreter, dir string, env []string) error {
	if c.Module == "" || c.Module == WorkerModule || strings.HasPrefix(c.Module, "corral.") {
		return nil
	}
	args := slices.Concat(c.Options, []string{"-B", "-c", findModule, c.Module})
	probe := exec.CommandContext(ctx, interpreter, args...)
	probe.Dir, probe.Env = dir, env
	if answer, _ := probe.Output(); string(answer) == "missing\n" {
		return fmt.Errorf("%s finds no module %q from %s; check its name, and PYTHONPATH", interpreter, c.Module, dir)
	}
	return nil
}
