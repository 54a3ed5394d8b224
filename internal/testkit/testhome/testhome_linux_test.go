package testhome

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// leak starts a process that stays, in a session of its own.
func leak(t *testing.T, env []string) *exec.Cmd {
	t.Helper()
	stray := exec.Command("sh", "-c", "echo; read never", "stray")
	stray.Env, stray.SysProcAttr = env, &syscall.SysProcAttr{Setsid: true}
	stdin, _ := stray.StdinPipe()
	stdout, _ := stray.StdoutPipe()
	if err := stray.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = stdin.Close(), stray.Wait() })
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		t.Fatal(err)
	}
	return stray
}

func TestAProcessIsFoundWhateverItsHome(t *testing.T) {
	dir := t.TempDir()
	for name, env := range map[string][]string{
		"the usual one":    Environment(dir),
		"one elsewhere":    append(Environment(dir), "CORRAL_HOME="+t.TempDir()),
		"and nothing else": {"CORRAL_HOME=" + dir + "/tests/home"},
	} {
		stray := leak(t, env)
		if got := LeftBehind(dir); len(got) != 1 || !strings.Contains(got[0], "stray") {
			t.Fatalf("%s: got %q", name, got)
		}
		if err := stray.Wait(); err == nil || err.Error() != "signal: killed" {
			t.Errorf("%s: it ended with %v", name, err)
		}
	}
	leak(t, Environment(dir+"0"))
	if got := LeftBehind(dir); got != nil {
		t.Errorf("another test's process was taken: %q", got)
	}
}

func TestPassingTestsFailByWhatTheyLeave(t *testing.T) {
	for _, name := range []string{ownerVariable, "CORRAL_HOME", "CORRALCONFIG", "GORACE"} {
		t.Setenv(name, "") // so that it is put back
	}
	for want, tests := range map[string]func() int{
		"":             func() int { return 0 },
		"code 1":       func() int { return 1 },
		"left running": func() int { leak(t, nil); return 0 },
		"DATA RACE": func() int {
			_ = os.WriteFile(filepath.Join(os.Getenv(ownerVariable), ".race.7"), []byte("DATA RACE"), 0o600)
			return 0
		},
	} {
		err := run(tests, 0, nil)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
