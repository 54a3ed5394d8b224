package test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/corral-ml/corral/spec"
)

// lateSaver fails until it is told to resume. Its attempts write, in turn, no save, a save that is cut short,
// and a whole one.
const lateSaver = `
import json, os, pickle, sys
attempt = int(os.environ["CORRAL_ATTEMPT"])
if "--resume" in sys.argv:
    sys.exit(print("attempt", attempt, "resumed", open("out/ckpt.pt").read()))
for name in "train.log", "config.json", "progress.txt", "events.out.tfevents.1":
    with open("out/" + name, "w") as file:
        file.write("{}")
os.system("echo a neighbour\\'s > out/other.pt")
if attempt > 0:
    with open("out/ckpt.pt.tmp", "w") as file:
        file.write("its own")
    with open("out/model.pkl", "wb") as file:
        file.write(b"half")
        assert attempt > 1
    os.replace("out/ckpt.pt.tmp", "out/ckpt.pt")
os.kill(os.getpid(), 9)`

func TestRestartArgumentsWaitUntilThisJobHasSaved(t *testing.T) {
	u := newUser(t, "train.py", lateSaver, "out/ckpt.pt", "another's", "train.sh", `
		[ "$1" = --resume ] && exec echo attempt $CORRAL_ATTEMPT resumed
		echo $CORRAL_ATTEMPT > train.log; echo $CORRAL_ATTEMPT > seen
		[ $CORRAL_ATTEMPT = 1 ] && echo its own > out/ckpt.pt
		exit 1`)
	run := u.corral(0, "run", "--max_retries", "3", "--restart_args=--resume", "train.py")
	u.matches(&run.stdout, "^attempt 3 resumed its own$")
	u.matches(&run.stderr, "attempt 2 starts without the restart arguments", "attempt 3 gets .* saved out/ckpt.pt")
	for _, name := range []string{"ckpt.pt", "other.pt", "model.pkl"} {
		u.check(os.Chtimes(u.dir+"/out/"+name, time.Time{}, time.Now().Add(-time.Minute)))
	}
	u.matches(&u.corral(0, "run", "--max_retries", "3", "--restart_args=--resume", "sh", "train.sh").stdout,
		"^attempt 2 resumed$")
}

// untilOpen says that it is up, and goes on when the file "open" appears.
const untilOpen = `
if os.environ["CORRAL_ATTEMPT"] != "0":
    sys.exit(print("came back"))
with open("up", "w") as up:  # an exit by a signal's handler would be lost in the file's destructor
    up.write(f"{os.getpid()}\n")
while not os.path.exists("open"):
    time.sleep(0.01)
`

func TestOnlyARankThatNoWarningHasMovedFinishesInItsGracePeriod(t *testing.T) {
	t.Parallel()
	const agent = `os.kill(int(os.environ["CORRAL_AGENT_PID"]), signal.SIGTERM)`
	for name, c := range map[string]struct {
		before, after string
		requeues      int
	}{
		"it only prints":        {before: `signal.signal(15, lambda *_: print("warned"))`},
		"it no longer asks":     {before: "train.should_stop()"},
		"it is told to stop":    {before: "train.should_stop()", after: "assert train.should_stop()", requeues: 1},
		"its handler may count": {before: "heard = []; signal.signal(15, lambda *_: heard.append(1))", requeues: 1},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, "open", "", "job.py", "import os, signal, sys, time\nfrom corral import train\n"+
				"woken, waker = os.pipe(); os.set_blocking(waker, False); signal.set_wakeup_fd(waker)\n"+
				c.before+untilOpen+agent+"\nos.read(woken, 1)\n"+c.after)
			u.corral(0, "run", "--grace", "1h", "--preload", "none", "job.py")
			if status := u.status("last"); status.NumRequeues != c.requeues {
				t.Errorf("it was requeued %d times", status.NumRequeues)
			}
		})
	}
}

func TestSIGTERMToARankThatSavesAndExitsIsAPreemption(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"alone": {"job.py"}, "behind a wrapper": {"sh", "-c", "python job.py; echo done"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, "job.py", `
import os, signal, sys, time
def save(*_):
    with open("ckpt", "x") as file:
        file.write("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
assert signal.getsignal(signal.SIGTERM) is save`+untilOpen)
			run := u.start(append([]string{"run"}, command...)...)
			u.check(syscall.Kill(u.pidIn("up").pid, syscall.SIGTERM))
			u.matches(&run.exits(0).stdout, "came back")
			u.matches(&run.stderr, "a rank received SIGTERM", "requeued 1 time")
		})
	}
}

func TestTimeoutsOutlastAStoppedFirstAgent(t *testing.T) {
	t.Parallel()
	for flag, reason := range map[string]spec.Reason{
		"--timeout": spec.ReasonTimeout, "--hang_timeout": spec.ReasonHang,
	} {
		t.Run(flag, func(t *testing.T) {
			u := newUser(t)
			u.corral(124, "run", flag, "2s", "sh", "-c", "kill -STOP $PPID; exec sleep 600")
			_ = u.failure(reason)
		})
	}
}

func TestABackgroundThreadsOutputHidesNoHang(t *testing.T) {
	u := newUser(t, "job.py", `
import os, threading, time
def talk(until):
    while time.monotonic() < until:
        print("alive")
        time.sleep(0.05)
def stick():
    time.sleep(600)
worker = threading.Thread(target=talk, args=[time.monotonic() + 4])
worker.start()
worker.join()
threading.Thread(target=talk, args=[float("inf")], daemon=True).start()
for _ in range(20):
    time.sleep(0.1)
    time.sleep(0.1)
stick()`)
	u.corral(124, "run", "--hang_timeout", "3s", "--preload", "none", "job.py")
	u.matches(u.failure(spec.ReasonHang).Location, "in stick$")
}

func TestATimersOutputThroughTeeHidesNoHang(t *testing.T) {
	u := newUser(t, "job.py", `
import queue, threading
def beat():
    print("alive")
    timer = threading.Timer(0.2, beat)
    timer.daemon = True
    timer.start()
beat()
queue.Queue().get()`)
	u.corral(124, "run", "--hang_timeout", "3s", "--preload", "none", "sh", "-c", "python job.py | tee log")
	_ = u.failure(spec.ReasonHang)
}

func TestAnExceptionIsNotLostOnTheWayOut(t *testing.T) {
	t.Parallel()
	const raises = "def work():\n    raise ValueError('bad batch')\n"
	for name, c := range map[string]struct {
		script string
		code   int
		shell  bool
	}{
		"exit in finally": {script: "try:\n    work()\nfinally:\n    sys.exit()", code: 1},
		"exit in __exit__": {
			script: `class Run:
    __enter__ = print
    def __exit__(self, *_):
        sys.exit()
with Run():
    work()`, code: 1,
		},
		"exit in a handler":     {script: "try:\n    work()\nexcept ValueError:\n    exit(3)", code: 3},
		"exit behind a wrapper": {script: "try:\n    work()\nfinally:\n    os._exit(4)", code: 4, shell: true},
		"a hook of its own":     {script: "sys.excepthook = lambda *_: None\nwork()", code: 1},
		"sys.stderr to a file":  {script: "sys.stderr = open('errors', 'w')\nwork()", code: 1},
		"descriptor 2 and a wrapper": {
			script: "os.dup2(os.open('errors', os.O_WRONLY | os.O_CREAT), 2)\nwork()", code: 1, shell: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, "job.py", "import os, sys\n"+raises+c.script)
			program := []string{"job.py"}
			if c.shell {
				program = []string{"sh", "-c", "python job.py || exit"}
			}
			u.corral(c.code, append([]string{"run", "--preload", "none"}, program...)...)
			f := u.failure(spec.ReasonError)
			if f.Message != "raised ValueError: bad batch" || !strings.HasSuffix(f.Location, "job.py:3 in work") {
				t.Errorf("the cause is %q at %s", f, f.Location)
			}
		})
	}
}

func TestAnExceptionThatIsSurvivedFailsNothing(t *testing.T) {
	u := newUser(t, "raises.py", "raise ValueError('survived')", "handles.py", `
import sys
try:
    1 / 0
except ZeroDivisionError:
    try:
        print("all is well")
    finally:
        sys.exit()`, "suppresses.py", `
import sys
class Skip:
    __enter__ = print
    def __exit__(self, kind, *_):
        return kind is ZeroDivisionError and sys.exit()
with Skip():
    1 / 0`)
	u.corral(0, "run", "--preload", "none", "suppresses.py")
	u.corral(0, "run", "-j", "2", "--preload", "none", "handles.py")
	u.corral(0, "run", "-j", "2", "--preload", "none", "sh", "-c", "python raises.py; true")
}
