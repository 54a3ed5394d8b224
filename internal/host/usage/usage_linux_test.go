package usage

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/host/process"
)

func TestARankThatIsExitingHasNoSample(t *testing.T) {
	child := exec.Command("true")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	err := unix.Waitid(unix.P_PID, child.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	if err != nil {
		t.Fatal(err)
	}
	sample := NewMeter().Sample(0, [][]process.Info{{{PID: child.Process.Pid}}, {{PID: os.Getpid()}}}, nil)
	if err := child.Wait(); err != nil || len(sample) != 1 || sample[0].Rank != 1 || sample[0].Memory == 0 {
		t.Errorf("got %v, %v", sample, err)
	}
}
