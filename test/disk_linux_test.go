package test

import (
	"encoding/json"
	"testing"

	"github.com/corral-ml/corral/spec"
)

// Each restart's line is long, so the journal soon needs more of the disk than it has touched.
func TestAJobsEndingIsRecordedOnAFullDisk(t *testing.T) {
	u := newUser(t, "fill.py", `import os
os.system("cat /dev/zero >> .state/ballast")
if os.environ["CORRAL_ATTEMPT"] != "2":
    raise ValueError("long " * 1000)`)
	script := `mkdir .state && mount -t tmpfs -o size=8m none .state && corral run --max_retries 2 fill.py && corral status --json last`
	run := u.command("unshare", "--mount", "--map-root-user", "sh", "-c", script).start().exits(0)
	var status spec.AppStatus
	if u.check(json.Unmarshal([]byte(run.stdout.String()), &status)); status.State != spec.Succeeded || status.NumRestarts != 2 {
		t.Errorf("got %s", &run.stdout)
	}
	u.matches(&run.stderr, "WARNING: output is being lost")
}
