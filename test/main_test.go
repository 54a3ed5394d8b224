// Package test runs the real corral command, with real processes and real PyTorch.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testkit/testhome"
)

// TestMain puts this binary on PATH as corral, so that the race detector also watches the command, the keeper
// and the agents. That makes each start four times as dear, so CORRAL_TEST_BIN may name a folder with a plain
// corral, for all but the users who are watched.
func TestMain(m *testing.M) {
	testscript.Main(suite{m}, map[string]func(){"corral": corral.Main})
}

// thisCorral is the path of this binary as corral.
var thisCorral string

type suite struct{ *testing.M }

func (s suite) Run() int {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return s.M.Run()
}

func setUp() (err error) {
	withholdDescriptors()
	// A shell's background jobs and nohup ignore these, and so would every process that the tests mean to interrupt.
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	thisCorral, err = exec.LookPath("corral")
	if err != nil {
		return err
	}
	if err := testhome.FindPyTorch(); err != nil {
		return err
	}
	bin := os.Getenv("CORRAL_TEST_BIN")
	if bin == "" {
		return nil
	}
	if _, err := exec.LookPath(bin + "/corral"); err != nil || !filepath.IsAbs(bin) {
		return fmt.Errorf("CORRAL_TEST_BIN is %s, which is not the absolute path of a folder that has corral", bin)
	}
	return os.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

// watched gives the user the corral that has the race detector, if the tests have it.
func (u *user) watched() *user {
	u.program = thisCorral
	return u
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
