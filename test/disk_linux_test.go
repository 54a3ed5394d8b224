package test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/corral-ml/corral/spec"
)

// onSmallDisk runs a job whose state is on a disk that it can fill, and returns its stderr and last status.
func (u *user) onSmallDisk(run string) (*command, spec.AppStatus) {
	script := `mkdir .state && mount -t tmpfs -o size=8m none .state && { corral run ` + run +
		`; corral status --json last; }`
	done := u.command("unshare", "--mount", "--map-root-user", "sh", "-c", script).start().exits(0)
	var status spec.AppStatus
	u.check(json.Unmarshal([]byte(done.stdout.String()), &status))
	return done, status
}

// Each restart's line is long, so the journal soon needs more of the disk than it has touched.
func TestAJobsEndingIsRecordedOnAFullDisk(t *testing.T) {
	u := newUser(t, "fill.py", `import os
os.system("cat /dev/zero >> .state/ballast")
if os.environ["CORRAL_ATTEMPT"] != "2":
    raise ValueError("long " * 1000)`)
	run, status := u.onSmallDisk("--max_retries 2 fill.py")
	if status.State != spec.Succeeded || status.NumRestarts != 2 {
		t.Errorf("got %s", &run.stdout)
	}
	u.matches(&run.stderr, "WARNING: output is being lost")
}

func TestAnEndingThatOutgrowsAFullDiskKeepsItsReason(t *testing.T) {
	u := newUser(t, "hang.py", `import os, threading
def sink_through_many_frames(depth):
    sink_through_many_frames(depth - 1) if depth else threading.Event().wait()
for thread in range(60):
    threading.Thread(target=sink_through_many_frames, args=[thread], daemon=True).start()
os.system("cat /dev/zero >> .state/ballast")
sink_through_many_frames(50)`)
	run, status := u.onSmallDisk("--hang_timeout 5s hang.py")
	if f := status.Failure; f == nil || f.Reason != spec.ReasonHang || !strings.Contains(f.Hint, "too full") {
		t.Errorf("got %s", &run.stdout)
	}
}
