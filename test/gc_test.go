package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

const savesACheckpoint = `import os
from corral import train
os.makedirs("saved", exist_ok=True)
open("saved/weights", "w").write("precious")
train.report({}, checkpoint="saved")`

func (u *user) inState(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(u.dir, ".state", pattern))
	return paths
}

func init() {
	conformance["gc leaves only checkpoints"] = func(u *user, b backEnd) {
		u.write("save.py", savesACheckpoint)
		u.run(0, "save.py")
		id := u.status("last").Handle.ID
		u.matches(&u.corral(0, "gc").stderr, "removed 0 jobs .* 0 unused items")
		u.matches(&u.corral(0, "gc", "--older-than", "0").stderr, "removed 1 job ")
		left := append(u.inState("[jps]*/*/*"), u.inState("workspaces/*")...)
		if len(left) > 0 || b.remains(u, id) != "" {
			u.Errorf("it has left %v, and %q", left, b.remains(u, id))
		}
		saved, _ := filepath.Glob(u.dir + "/corral-runs/*/checkpoint-*/weights")
		if len(saved) != 1 && b.name != "kubernetes" { // which wrote in its pod
			u.Errorf("the checkpoints are %v", saved)
		}
	}
}

func TestGCSparesWhatIsInUseOrInDoubt(t *testing.T) {
	u := newUser(t, "save.py", savesACheckpoint, ".state/workspaces/unused.tar", "x",
		".state/jobs/local/old-scrap/alive", "", ".state/jobs/local/new-scrap/alive", "")
	u.corral(0, "run", "--name", "holder", "true")
	holder := u.inState("jobs/local/holder-*")[0]
	u.corral(0, "run", "--storage", holder+"/logs/runs", "save.py")
	running := u.detach("sleep", "600")
	u.check(os.Chtimes(u.inState("jobs/local/old-scrap")[0], time.Time{}, time.Now().Add(-48*time.Hour)))
	u.write(".state/jobs/local/damaged/job.json", "{")

	dry := u.corral(0, "gc", "--older_than", "0", "--dryrun")
	u.matches(&dry.stdout, `\Alocal://corral/save-\w+\n.*/old-scrap\n\z`)
	u.matches(&dry.stderr, "kept local://corral/holder-.*holds checkpoints",
		"kept local://corral/damaged: .* is damaged", "kept all snapshots", "would remove 1 job ")
	if len(u.inState("jobs/local/*")) != 6 {
		t.Error("a dry run has removed something")
	}
	u.corral(0, "delete", "damaged")
	u.matches(&u.corral(0, "gc", "--older_than", "0", "--json").stdout, `"local://corral/save-`, `unused.tar"`)
	left := strings.Join(append(u.inState("jobs/local/*"), u.inState("jobs/local/holder-*/logs/runs/*/*/weights")...),
		" ")
	u.matches(left, `^\S+/holder-\w+ \S+/new-scrap \S+/sleep-\w+ \S+/weights$`)
	if len(u.inState("sdk/*")) != 1 {
		t.Error("the running job's SDK is gone")
	}
	u.corral(0, "cancel", running)
}

func TestGCDatesAVanishedJobByItsLastOutput(t *testing.T) {
	u := newUser(t)
	u.corral(0, "run", "echo", "hello")
	dir := strings.TrimPrefix(u.inState("jobs/local/*")[0], u.dir)
	lastYear := regexp.MustCompile(`"(time|submitted)": ?"\d{4}`)
	for _, file := range []string{"/job.json", "/journal.0.jsonl"} {
		kept := regexp.MustCompile(`(?m)^.*"kind":"end".*\n`).ReplaceAllString(u.read(dir+file), "")
		u.write(dir+file, lastYear.ReplaceAllString(kept, `"$1":"2001`))
	}
	u.check(os.RemoveAll(u.dir + dir + "/keeper.jsonl"))
	u.matches(&u.corral(0, "list").stdout, `FAILED +0 +2001-`)
	u.matches(&u.corral(0, "gc").stderr, "removed 0 jobs")
	u.matches(&u.corral(2, "gc", "--older_than", "2").stderr, "needs a unit, as in 2d")
}

func TestTheShellCompletesJobs(t *testing.T) {
	u := newUser(t)
	u.corral(0, "run", "--name", "digits", "true")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		u.matches(&u.corral(0, "completion", shell).stdout, "__complete")
	}
	u.matches(&u.corral(0, "__complete", "why", "di").stdout, `\Adigits-\w+\n:`)
	u.matches(&u.corral(0, "__complete", "log", "").stdout, `\Alast\ndigits-\w+\n:`)
	u.matches(&u.corral(0, "__complete", "tor").stdout, `\Atorchrun\t`)
	u.matches(&u.corral(0, "__complete", "run", "--max_r").stdout, `\A--max_retries\t`)
	u.matches(&u.corral(0, "__complete", "run", "-s", "slurm", "dist.d").stdout, `\Adist.ddp\t`)
	u.matches(&u.corral(0, "version").stdout, `^corral \d+\.\d+\.\d+ \(commit \w+, go1\.`)
}
