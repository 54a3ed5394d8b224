package test

import (
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
)

type searchView struct {
	State  string
	Trials []struct {
		State    string
		Score    float64
		Attempts int
		Job      string
	}
}

func (u *user) search(name string) (view searchView) {
	show := u.start("search", "show", "--json", name)
	if show.code() == 0 {
		u.check(json.Unmarshal([]byte(show.stdout.String()), &view))
	}
	return view
}

func (v searchView) count(states ...string) (count int) {
	for _, trial := range v.Trials {
		if slices.Contains(states, trial.State) {
			count++
		}
	}
	return count
}

// keepsTrialFiles checks the size of all the trials' files of that name.
func (u *user) keepsTrialFiles(name, size string) {
	u.Helper()
	u.matches(&u.command("sh", "-c", "find . -path '*/corral-runs/*/"+name+
		"' -exec cat {} + | wc -c").start().exits(0).stdout, size)
}

const oneRange = `{"x": {"_type": "uniform", "_value": [0, 1]}}`

// heldTrial reports its share of the GPUs. The fourth waits while the file "hold" exists.
const heldTrial = `[ $NNI_TRIAL_SEQ_ID != 3 ] || { echo yes > ${MEET-.}/held
	while [ -e ${MEET-.}/hold ]; do sleep 0.02; done; }
	echo $CUDA_VISIBLE_DEVICES | tr , '\n' | grep -c . > $CORRAL_RESULTS`

func init() {
	conformance["a killed search of commands with GPU fractions resumes"] = func(u *user, b backEnd) {
		u.write("space.json", oneRange)
		u.write("hold", "")
		flags := []string{
			"search", "run", "--space", "space.json", "--mode", "max", "--max-trials", "5", "--concurrency", "2",
			"--name", "n",
		}
		if b.name != "docker" { // whose test daemon has no GPUs to give
			flags = append(flags, "--gpu", "0.5")
		}
		driver := u.start(append(flags, "--", "sh", "-c", heldTrial+"; echo ran")...)
		u.awaitFiles("held")
		u.await("the others", func() bool { return u.search("n").count("trained") == 4 })
		driver.kill()
		u.command("rm", "hold").start().exits(0)
		u.corral(0, "search", "resume", "n")
		for id, trial := range u.search("n").Trials {
			if trial.State != "trained" || (trial.Attempts == 2) != (id == 3) ||
				trial.Score != 1 && b.name != "docker" {
				u.Errorf("trial %d is %+v", id, trial)
			}
		}
		u.matches(&u.corral(0, "search", "show", "n", "--trial", "3", "--log").stdout, `^ran$`)
		u.awaitJobs()
	}
	conformance["a search's trials are jobs"] = func(u *user, _ backEnd) {
		u.write("space.json", oneRange)
		u.write("trial.py", `import os, time
from corral import search, train
x = search.get_next_parameter()["x"]
train.report({"loss": x + int(os.environ["WORLD_SIZE"])})
time.sleep(600 * (x > 0.5))`)
		u.corral(0, "search", "run", "--space", "space.json", "--mode", "min", "--max-trials", "2", "-j", "2x1",
			"--early-stopping", "asha",
			"--add", `{"x": 0.25}`, "--add", `{"x": 1}`, "trial.py")
		trials := u.search("last").Trials
		if trials[0].Score != 2.25 || trials[1].State != "stopped" || u.status(trials[1].Job).State != "CANCELLED" {
			u.Errorf("got %+v", trials)
		}
	}
	conformance["a search of a function spans nodes"] = func(u *user, b backEnd) {
		u.write("helper.py", "def square(x): return x * x")
		u.write("tune.py", `import sys, helper
from corral import search
def objective(p):
    print("trying", p["x"])
    (search.get_output_dir() / "model").write_bytes(bytes(p["x"] << 20))
    return helper.square(p["x"])
print(search.run(objective, {"x": search.randint(2, 6)}, mode="max",
    concurrency=2, nodes=2, scheduler=sys.argv[1]).best.score)`)
		u.matches(&u.python("tune.py", b.name).start().exits(0).stdout, `^25\.0$`)
		u.matches(&u.corral(0, "search", "show", "last", "--trial", "3", "--log").stdout, `^trying \d$`)
		u.keepsTrialFiles("model", `^14680064$`)
		u.awaitJobs()
	}
	slowConformance["candidates train fused"] = func(u *user, b backEnd) {
		u.copyExample("architectures")
		u.matches(&u.python("architectures/find.py", "--scheduler", b.name, "--trials", "4", "--epochs",
			"2").start().exits(0).stdout, `0\.[89]\d+ {`)
		u.matches(&u.corral(0, "search", "show", "last").stdout, "fused with")
		u.awaitJobs()
	}
}

func (u *user) tuneDigitsThroughAKill(scheduler string) {
	u.copyExample("tuning")
	args := []string{"tuning/tune.py", "--scheduler", scheduler, "--trials", "16"}
	driver := u.python(args...).start()
	u.await("half of the trials", func() bool { return u.search("digits").count("trained", "stopped") >= 8 })
	driver.kill()
	u.start("search", "wait", "digits").code()
	before := u.search("digits")
	u.matches(&u.python(args...).start().exits(0).stdout, `^validation accuracy: 9\d\.\d%`)
	after := u.search("digits")
	if before.State != "interrupted" || after.count("trained", "stopped") != 16 || after.count("stopped") == 0 {
		u.Errorf("from %+v to %+v", before, after)
	}
	for id, trial := range before.Trials {
		if trial.State != "queued" && after.Trials[id] != trial {
			u.Errorf("trial %d was %+v, and is %+v", id, trial, after.Trials[id])
		}
	}
	u.awaitJobs()
}

// awaitJobs waits for a search's pools, which end a moment after it does.
func (u *user) awaitJobs() {
	u.await("its pools to end", func() bool {
		return !regexp.MustCompile("PENDING|RUNNING|SUBMITTED ").MatchString(strings.SplitN(u.corral(0,
			"list").stdout.String(), "\n", 2)[1])
	})
	u.awaitNoProcesses()
}

func TestASearchOnATerminalKeepsToOneLine(t *testing.T) {
	u := newUser(t, "space.json", oneRange, "hold", "")
	run := u.command("corral", "search", "run", "--space", "space.json", "--mode", "max", "--max-trials", "8", "--",
		"sh", "-c", heldTrial+"; echo ran")
	run.Stdout, run.Stderr = nil, nil
	terminal, err := pty.StartWithSize(run.Cmd, &pty.Winsize{Rows: 24, Cols: 70})
	u.check(err)
	defer terminal.Close()
	var screen buffer
	go func() { _, _ = io.Copy(&screen, terminal) }()
	bar := regexp.MustCompile(`\r\x1b\[K██████░{10} 3/8 trials, 1 running, \w+; best 0 at x=[\d.e-]+`)
	u.await("the bar", func() bool { return bar.MatchString(screen.String()) })
	if lines := strings.Count(screen.String(), "\n"); lines != 1 {
		t.Errorf("%d lines in %q", lines, &screen)
	}
	_, err = terminal.WriteString("\x03")
	u.check(err)
	run.exits(130)
	u.await("its last words", func() bool { return strings.Contains(screen.String(), "corral search resume search-") })
}

func TestTheNNIExample(t *testing.T) {
	u := newUser(t)
	u.copyExample("nni")
	u.matches(&u.corral(0, "search", "run", "nni/config.yml", "--max-trials", "1").stdout,
		`^0 +trained +0\.\d+ .* cost=`)
}

func TestTrialsThatEndWithTheirPoolHaveNotFailed(t *testing.T) {
	u := newUser(t, "space.json", oneRange, "hold", "")
	trial := `trap 'echo 0 > $CORRAL_RESULTS; exit 0' TERM; ` + heldTrial + "; true"
	driver := u.start("search", "run", "--space", "space.json", "--mode", "max", "--max-trials", "4", "--", "sh", "-c",
		trial)
	u.awaitFiles("held")
	u.corral(0, "cancel", "last")
	u.matches(&driver.exits(1).stderr, "its pool has gone")
	if trials := u.search("last").Trials; trials[3].State != "queued" {
		t.Errorf("got %+v", trials)
	}
}
