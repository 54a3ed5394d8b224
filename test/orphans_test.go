package test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/corral-ml/corral/spec"
)

// stubborn leaves a grandchild that has its own session, ignores SIGTERM and
// holds the rank's output open. It then exits as the file "code" says.
const stubborn = `
import os, signal, sys, time
rank = os.environ["RANK"]
with open("socket" + rank, "w") as file:
    file.write(os.environ["CORRAL_AGENT_SOCKET"])
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open("stray" + rank, "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)
    os._exit(0)
while not os.path.exists("code") or not open("code").read():
    time.sleep(0.01)
sys.exit(int(open("code").read()))
`

func TestNoProcessOutlivesItsJob(t *testing.T) {
	t.Parallel()
	signal := func(s syscall.Signal) func(*user, *command) {
		return func(u *user, run *command) { u.check(run.Process.Signal(s)) }
	}
	send := func(s syscall.Signal, pattern string) func(*user, *command) {
		return func(u *user, _ *command) { u.check(syscall.Kill(u.find(pattern).pid, s)) }
	}
	endings := map[string]struct {
		end    func(*user, *command)
		code   int
		state  spec.State
		reason spec.Reason
	}{
		"success":            {func(u *user, _ *command) { u.write("code", "0") }, 0, spec.Succeeded, ""},
		"failure":            {func(u *user, _ *command) { u.write("code", "3") }, 3, spec.Failed, spec.ReasonError},
		"cancel":             {func(u *user, _ *command) { u.corral(0, "cancel", "last") }, 130, spec.Cancelled, ""},
		"Ctrl-C":             {signal(syscall.SIGINT), 130, spec.Cancelled, ""},
		"hang-up":            {signal(syscall.SIGHUP), 130, spec.Cancelled, ""},
		"command killed":     {signal(syscall.SIGKILL), -1, spec.Cancelled, ""},
		"keeper killed":      {send(syscall.SIGKILL, "_keeper"), 1, spec.Failed, spec.ReasonNodeLost},
		"coordinator killed": {send(syscall.SIGKILL, "_agent .*/0"), 1, spec.Failed, spec.ReasonNodeLost},
		"agent killed":       {send(syscall.SIGKILL, "_agent .*/1"), 1, spec.Failed, spec.ReasonNodeLost},
		"agent terminated":   {send(syscall.SIGTERM, "_agent .*/1"), 143, spec.Failed, spec.ReasonPreempted},
	}
	for name, ending := range endings {
		for _, preload := range []string{"none", "json"} {
			t.Run(name+" preload "+preload, func(t *testing.T) {
				u := newUser(t, "stubborn.py", stubborn).watched()
				temporary := t.TempDir()
				u.env = append(u.env, "TMPDIR="+temporary)
				run := u.start("run", "-j", "2x1", "--no_requeue", "--grace", "10m", "--preload", preload,
					"stubborn.py")
				u.awaitFiles("stray0", "stray1")
				ending.end(u, run)
				run.exits(ending.code)
				u.start("wait", "last").code()

				if left := processesOf(u.dir); len(left) > 0 {
					t.Errorf("the job has ended, and left %v", left)
				}
				status := u.status("last")
				if status.State != ending.state || status.Failure != nil && status.Failure.Reason != ending.reason {
					t.Errorf("ended as %s (%v), want %s %s", status.State, status.Failure, ending.state, ending.reason)
				}
				if left, _ := os.ReadDir(temporary); len(left) > 0 {
					t.Errorf("left %v in the temporary folder", left)
				}
				if left, err := os.ReadDir(filepath.Dir(u.read("socket0"))); err == nil {
					t.Errorf("left its socket folder, with %v", left)
				}
			})
		}
	}
}

const deaf = `trap 'echo yes > warned' TERM; echo $$ > pid; while :; do sleep 0.01; done`

func TestARankThatOutstaysItsGraceIsKilled(t *testing.T) {
	u := newUser(t)
	job := u.detach("--grace", "0.2", "sh", "-c", deaf)
	u.awaitFiles("pid")
	u.corral(0, "cancel", job)
}

func TestGraceLastsUntilASecondInterrupt(t *testing.T) {
	u := newUser(t)
	run := u.start("run", "--grace", "1h", "sh", "-c", deaf)
	u.awaitFiles("pid")
	u.check(run.Process.Signal(syscall.SIGINT))
	u.awaitFiles("warned")
	if state := u.status("last").State; state != spec.Running {
		t.Errorf("state %s while the rank is still alive", state)
	}
	u.check(run.Process.Signal(syscall.SIGINT))
	run.exits(130)
}

func TestAShellsChildGetsTheWholeGrace(t *testing.T) {
	u := newUser(t, "saver.sh",
		`trap 'trap "" TERM; sleep 2; echo yes > saved; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done`)
	job := u.detach("--grace", "1h", "sh", "-c", "sh saver.sh; true")
	u.awaitFiles("pid")
	u.corral(0, "cancel", job)
	if u.read("saved") == "" {
		t.Error("killed while saving")
	}
}

func TestAStuckAgentCannotBlockCancel(t *testing.T) {
	u := newUser(t)
	job := u.detach("--grace", "0", "sh", "-c", deaf)
	u.awaitFiles("pid")
	u.check(syscall.Kill(u.find("_agent").pid, syscall.SIGSTOP))
	u.matches(&u.corral(0, "cancel", job).stderr, "was cancelled")
}

func TestAnAttemptsProcessesAreGoneBeforeTheNext(t *testing.T) {
	u := newUser(t, "leave.sh", `
[ $CORRAL_ATTEMPT = 1 ] && exec test ! -d /proc/$(cat stray)
setsid sh -c 'trap "" TERM; echo $$ > stray; exec sleep 600' &
until [ -s stray ]; do sleep 0.01; done
exit 1`)
	u.corral(0, "run", "--max_retries", "1", "sh", "leave.sh")
}

func TestAVanishedJobIsNotRunning(t *testing.T) {
	u := newUser(t)
	job := u.detach("-j", "2x1", "sh", "-c", "echo last words; echo $$ > pid$RANK; exec sleep 600")
	u.awaitFiles("pid0", "pid1")
	u.await("the output", func() bool {
		return strings.Count(u.corral(0, "log", job).stdout.String(), "last words") == 2
	})
	// As in a power cut, none sees another die.
	all := processesOf(u.dir)
	for _, p := range all {
		u.check(syscall.Kill(p.pid, syscall.SIGSTOP))
	}
	u.await("all to be suspended", func() bool { return allSuspended(all) })
	for _, p := range all {
		p.kill()
	}
	u.awaitNoProcesses()
	journals, _ := filepath.Glob(filepath.Join(u.dir, ".state/jobs/local/*/journal.0.jsonl"))
	journal, err := os.OpenFile(journals[0], os.O_APPEND|os.O_WRONLY, 0)
	u.check(err)
	_, err = journal.WriteString(`{"v":1,"kind":"end","state":"SUCC`)
	u.check(err)
	u.check(journal.Close())

	u.corral(1, "wait", job)
	u.matches(u.failure(spec.ReasonNodeLost).Message, "vanished")
	u.matches(&u.corral(0, "log", "-t", job).stdout, `^\[rank 1\] last words$`)
}

func TestDeletingAnAttachedJobCancelsIt(t *testing.T) {
	u := newUser(t)
	run := u.start("run", "--grace", "0", "sh", "-c", deaf)
	u.awaitFiles("pid")
	u.check(run.Process.Signal(syscall.SIGSTOP)) // so that it next looks when the job is gone
	u.corral(0, "delete", "last")
	u.check(run.Process.Signal(syscall.SIGCONT))
	u.matches(&run.exits(130).stderr, "was cancelled and deleted")
}
