// Package test runs the real corral command, with real processes and real PyTorch.
package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testhome"
)

// TestMain puts this binary on PATH as corral, so that the race detector also
// watches the command, the keeper and the agents.
func TestMain(m *testing.M) {
	testscript.Main(suite{m}, map[string]func(){"corral": corral.Main})
}

type suite struct{ *testing.M }

func (s suite) Run() int {
	if err := testhome.FindPyTorch(); err != nil {
		fmt.Fprintln(os.Stderr, err)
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

// isolated returns the environment of a user whose home is dir, and who has set nothing else.
func isolated(dir string) []string {
	return append(testhome.Environment(dir), "PATH="+os.Getenv("PATH"), "HOME="+dir, "GLOO_SOCKET_IFNAME=lo",
		"DOCKER_HOST=unix://"+filepath.Join(dir, "no.sock"))
}
