//go:build slow

package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// These tests hold the promises to users of the release: its examples run unchanged, and what it stored goes on.
// formats_test.go has the quick part, for stored jobs and checkpoints.

func TestTheReleasedExamplesRun(t *testing.T) {
	t.Parallel()
	examples, err := txtar.ParseFile("testdata/release/examples.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ folder, command, want string }{
		{"architectures", "python find.py --trials 2 --epochs 1", `^ 1 0\.\d+ {`},
		{"cartpole", "python solve.py", `^solved after \d+ updates`},
		{"component", "./program run team.seeds --seeds 2 --script ../nni/svm.py -- --help", `^\[seed/1\] usage`},
		{"digits", "corral run -j 2 --max_retries 1 train.py --epochs 8 --kill-at 4", `test accuracy: 9\d\.\d%`},
		{"nni", "corral search run config.yml --max-trials 1", `^0 +trained +0\.\d+ `},
		{"projectile", "./program", `41 degrees flies furthest`},
		{"projectile", "python learn.py ./program", `off by [01]\.\d m`},
		{"roles", "corral run job.yaml", `mean of 3: 3\.1[345]`},
		{"survivor", "python survive.py --calm --workers 2", `^weights: \w{16}$`},
		{"tuning", "python tune.py --trials 4", `^validation accuracy: \d+\.\d%`},
	} {
		t.Run(c.folder, func(t *testing.T) {
			u := newUser(t)
			for _, file := range examples.Files {
				u.write(file.Name, string(file.Data))
			}
			dir := filepath.Join(u.dir, c.folder)
			if sources, _ := filepath.Glob(dir + "/*.go"); len(sources) > 0 {
				u.goBuild(dir+"/program", sources...)
			}
			run := u.command("sh", "-c", c.command)
			run.Dir, run.Env = dir, u.python().Env
			u.matches(&run.start().exits(0).stdout, c.want)
			u.awaitNoProcesses()
		})
	}
}

// The release recorded these searches, with one trial each. Their pickles name the SDK's classes and functions.
func TestSearchesThatTheReleaseStoredGoOn(t *testing.T) {
	t.Parallel()
	for name, secondScore := range map[string]string{
		"tensors": `-?[12]0`, "instance": `\d\.\d+`, "graph": `\d\.\d+`, "function": `[35]`,
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.check(os.CopyFS(u.dir, os.DirFS("testdata/release")))
			u.env = append(u.env, "CORRAL_HOME="+filepath.Join(u.dir, "state"))
			python, err := exec.LookPath("python")
			u.check(err)
			version := u.command(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2], end='')")
			here := strings.NewReplacer("/home/me/venv/bin/python", python, "/home/me", u.dir,
				`"3.12"`, `"`+version.start().exits(0).stdout.String()+`"`)
			file := "state/searches/" + name + "/search.json"
			u.write(file, here.Replace(u.read(file)))

			before := u.corral(0, "search", "export", name).stdout.String()
			firstTrial := regexp.MustCompile(`(?m)^0,trained,.*$`).FindString(before)
			if firstTrial == "" {
				t.Fatalf("the recorded trial is missing from:\n%s", before)
			}
			u.corral(0, "search", "resume", name, "--max-trials", "2")
			after := &u.corral(0, "search", "export", name).stdout
			u.matches(after, "^"+regexp.QuoteMeta(firstTrial)+"$", `^1,trained,.*,`+secondScore+`,`)
			u.awaitJobs()
		})
	}
}
