// Package test runs the real corral command, with real processes and real PyTorch.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/corral-ml/corral"
)

// TestMain puts this binary on PATH as corral, so that the race detector also
// watches the command, the keeper and the agents.
func TestMain(m *testing.M) {
	testscript.Main(suite{m}, map[string]func(){"corral": corral.Main})
}

type suite struct{ *testing.M }

func (s suite) Run() int {
	if venv, err := filepath.Abs("../.venv/bin"); err == nil && !hasTorch() {
		_ = os.Setenv("PATH", venv+":"+os.Getenv("PATH"))
	}
	if !hasTorch() {
		fmt.Fprintln(os.Stderr, "these tests need a python with PyTorch on PATH; make test sets one up")
		return 1
	}
	withholdDescriptors()
	return s.M.Run()
}

// withholdDescriptors keeps from the jobs any that this process has inherited, since tests compare theirs.
func withholdDescriptors() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

func hasTorch() bool {
	return exec.Command("python", "-c", "import importlib.util as u; assert u.find_spec('torch')").Run() == nil
}

// isolated returns the environment of a user whose home is dir, and who has set nothing else.
func isolated(dir string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "CORRAL_HOME=" + filepath.Join(dir, ".state"), "GLOO_SOCKET_IFNAME=lo",
		"DOCKER_HOST=unix://" + filepath.Join(dir, "no.sock"),
		fmt.Sprintf("GORACE=atexit_sleep_ms=0 log_path=%q", filepath.Join(dir, ".race")),
	}
}

// leftBehind returns a complaint for each process still running under the home
// dir, which it kills, and for each data race.
func leftBehind(dir string) (complaints []string) {
	for _, p := range processesOf(dir) {
		complaints = append(complaints, "left running: "+p.command)
		p.kill()
	}
	reports, _ := filepath.Glob(filepath.Join(dir, ".race*"))
	for _, path := range reports {
		report, _ := os.ReadFile(path)
		complaints = append(complaints, string(report))
	}
	return complaints
}
