package test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/corral-ml/corral/spec"
)

// collective runs real gloo collectives until rank 2 does what FAULT stands for.
const collective = `
import atexit, ctypes, os, signal, sys, time
import torch
import torch.distributed as dist

class SlowToFree:
    def __del__(self, clock=time.process_time, sleep=time.sleep):
        for _ in range(40):
            until = clock() + 0.02
            while clock() < until:
                pass
            sleep(0.18)

dist.init_process_group("gloo")
for step in range(10**9):
    if step == 3 and dist.get_rank() == 2:
        print("about to go wrong")
        FAULT
    try:
        dist.all_reduce(torch.ones(1))
    except RuntimeError as error:
        if dist.get_rank() == 0:
            raise
        raise ValueError(f"step {step} failed") from error
`

const (
	// Leaving the group first makes the peers fail before the culprit does.
	leaveFirst = "dist.destroy_process_group(); time.sleep(0.1); "
	// As when a tracker uploads its last metrics, past the time that symptoms wait.
	slowly = "atexit.register(time.sleep, 2); dist.destroy_process_group(); "
)

// A rankFault is what rank 2 does, and how it must be reported.
type rankFault struct {
	fault   string
	code    int
	reason  spec.Reason
	message string
	shell   bool
}

func TestTheCauseIsNamedAndNotItsVictims(t *testing.T) {
	expectCauses(t, map[string]rankFault{
		"exception after clean-up": {
			fault: leaveFirst + `{}["key"]`, code: 1, reason: spec.ReasonError, message: "raised KeyError: 'key'",
		},
		"exit code, slowly": {
			fault: slowly + "sys.exit(3)", code: 3, reason: spec.ReasonError, message: "exited with code 3",
		},
	})
}

func expectCauses(t *testing.T, faults map[string]rankFault) {
	t.Parallel()
	for name, c := range faults {
		t.Run(name, func(t *testing.T) {
			u := newUser(t, "train.py", strings.Replace(collective, "FAULT", c.fault, 1))
			program := []string{"train.py"}
			if c.shell {
				program = []string{"sh", "-c", "python train.py || exit"}
			}
			run := u.corral(c.code, append([]string{"run", "-j", "1x3", "--grace", "1h"}, program...)...)
			if f := u.failure(c.reason); *f.Rank != 2 || f.Message != c.message {
				t.Errorf("the cause is %q, want rank 2 and %q", f, c.message)
			}
			report := u.corral(0, "why", "last").stdout.String()
			u.matches(report, `cause: +rank 2 \(\w+/0\) on \S+ `+regexp.QuoteMeta(c.message), `\| about to go wrong`,
				`logs: +/\S+rank-2\.std`)
			if !strings.HasSuffix(run.stderr.String(), report) || strings.Count(report, "\n") > 12 {
				t.Errorf("the run must end with why's report, in a dozen lines:\n%s", report)
			}
		})
	}
}

func TestAnExceptionFailsARankThatCannotExit(t *testing.T) {
	u := newUser(t, "stuck.py", `
import os, threading, time
threading.Thread(target=time.sleep, args=[600]).start()
def load():
    raise RuntimeError("no data")
if os.environ["RANK"] == "1":
    load()
`)
	u.corral(1, "run", "-j", "2", "--grace", "1h", "stuck.py")
	u.matches(u.failure(spec.ReasonError).Location, `/stuck.py:5 in load$`)
}

func TestARankThatHangsInShuttingDownIsStopped(t *testing.T) {
	u := newUser(t, "stuck.py", `
import sys, time
class Stuck:
    def __del__(self, sleep=time.sleep, mark=open("stuck", "wb", 0)):
        mark.write(b"yes")
        sleep(600)
sys.kept = Stuck()
`)
	job := u.detach("--grace", "1h", "stuck.py")
	u.awaitFiles("stuck")
	u.corral(0, "cancel", job)
}

func TestAnExceptionThatIsOnlyPrintedIsNoFailure(t *testing.T) {
	u := newUser(t, "survive.py", `
import code, sys, time
try:
    1 / 0
except ZeroDivisionError:
    sys.excepthook(*sys.exc_info())
code.InteractiveInterpreter().runsource("1 / 0")
`)
	u.corral(0, "run", "-j", "2", "survive.py")
}
