package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/pyjob"
)

// useSnapshot points the role's program, or the script that its interpreter runs,
// at the snapshot's copy. Other paths are data, and stay with the working directory.
func (a *agent) useSnapshot() {
	if a.CodeDir == "" {
		return
	}
	python, isPython := pyjob.Parse(a.role.Entrypoint, a.role.Args)
	if !isPython && strings.ContainsRune(a.role.Entrypoint, '/') {
		a.role.Entrypoint = a.inSnapshot(a.role.Entrypoint)
	}
	script := python.Script
	if slices.Contains([]string{"sh", "bash"}, filepath.Base(a.role.Entrypoint)) && len(a.role.Args) > 0 {
		script = a.role.Args[0]
	}
	if i := slices.Index(a.role.Args, script); script != "" && i >= 0 {
		a.role.Args[i] = a.inSnapshot(script)
	}
}

func (a *agent) inSnapshot(path string) string {
	relative := path
	if filepath.IsAbs(path) {
		relative, _ = filepath.Rel(a.WorkDir, path) // both are absolute
	}
	copied := filepath.Join(a.CodeDir, relative)
	if _, err := os.Stat(copied); err != nil || !filepath.IsLocal(relative) {
		return path
	}
	return copied
}
