package workspace

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func shell(t rapid.TB, dir, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

func list(t rapid.TB, root string) (*Listing, []string) {
	t.Helper()
	l, err := List(context.Background(), root, filepath.Join(root, "state"))
	if err != nil {
		t.Fatal(err)
	}
	var files []string
	for _, e := range l.entries {
		if !e.IsDir() {
			files = append(files, e.path)
		}
	}
	slices.Sort(files)
	return l, files
}

func TestWhatTravels(t *testing.T) {
	root := t.TempDir()
	shell(t, root, `git init -q; mkdir -p sets/text data env state src src/__pycache__; mkfifo pipe
		touch sets/big sets/text/vocab data/train.bin data/tracked.csv big.tracked .env .env.prod env/pyvenv.cfg
		touch state/job src/new.py src/__pycache__/new.pyc wanted.log
		printf 'data/\nsets/\n*.log\n' > .gitignore; printf '*.tracked\n!wanted.log\n!sets/text/vocab\n' > .corralignore
		git add -f data/tracked.csv big.tracked .env`)
	l, files := list(t, root)
	const kept = "[.corralignore .gitignore data/tracked.csv sets/text/vocab src/new.py wanted.log]"
	if got := fmt.Sprint(files); got != kept {
		t.Errorf("holds %s, want %s", got, kept)
	}
	const want = "[{.env may hold secrets} {.env.prod may hold secrets} {.git git's history} " +
		"{big.tracked .corralignore} {data/train.bin .gitignore} {env a Python environment} {pipe not a file} " +
		"{sets/big .gitignore}]"
	if got := strings.NewReplacer(" true", "", " false", "").Replace(fmt.Sprint(l.LeftOut)); got != want {
		t.Errorf("left out %s, want %s", got, want)
	}
}

func TestATorchXIgnoreFileHasTorchXsSyntax(t *testing.T) {
	for rules, want := range map[string]string{
		"  data  # the top one only":   "[a.pt src/b.pt src/data/x]",
		"*.pt\n.\n":                    "[data/x src/data/x]",
		"src/*x":                       "[a.pt data/x src/b.pt]",
		"*\n!src":                      "[src/b.pt src/data/x]",
		"*\n!src\n*.pt":                "[src/data/x]",
		"**/data/":                     "[a.pt src/b.pt]",
		"./src\n/data/\n!src/data/x\n": "[a.pt src/data/x]",
	} {
		root := t.TempDir()
		shell(t, root, "mkdir -p data src/data; touch a.pt data/x src/b.pt src/data/x; printf '.torchx*\n"+rules+
			"' > .torchxignore")
		if _, files := list(t, root); fmt.Sprint(files) != want {
			t.Errorf("%q leaves %s, want %s", rules, files, want)
		}
	}
}

func TestOutsideARepositoryTheRulesAreStillGits(t *testing.T) {
	root, repository := t.TempDir(), t.TempDir()
	shell(t, repository, "git init -q --bare")
	shell(t, root, "mkdir -p a/a/b a/b b/a; for d in . a a/a a/a/b a/b b b/a; do touch $d/x.c $d/y; done")
	pattern := rapid.StringMatching(`!?/?((a|b|\*|\*\*)/){0,2}(a|b|y|\*|\*\.c|x\.\?|\[!x\]|\*\*)/?`)
	proptest.Check(t, func(t *rapid.T) {
		for _, dir := range []string{"", "a"} {
			lines := rapid.SliceOfN(pattern, 0, 3).Draw(t, "rules in /"+dir)
			err := os.WriteFile(filepath.Join(root, dir, ".gitignore"), []byte(strings.Join(lines, "\n")), 0o600)
			if err != nil {
				t.Fatal(err)
			}
		}
		want := strings.Fields(shell(t, root,
			"git --git-dir "+repository+" --work-tree . ls-files --others --exclude-standard"))
		if _, got := list(t, root); !slices.Equal(got, want) {
			t.Fatalf("got %v, and git %v", got, want)
		}
	})
}

func TestASnapshotKeepsModesAndLinksAndIgnoresLaterEdits(t *testing.T) {
	parent, store := t.TempDir(), t.TempDir()
	root := filepath.Join(parent, "project")
	shell(t, parent, `echo outside > far; mkdir -p project/bin project/empty project/data; cd project
		echo data > .gitignore; echo rows > data/set
		echo one > 'bin/é b'; chmod 750 bin/*; ln -s 'bin/é b' near; ln -s ../far far`)
	snapshot := func() (*Listing, string) {
		l, _ := list(t, root)
		archive, err := l.Store(store)
		if err != nil {
			t.Fatal(err)
		}
		return l, archive
	}
	l, first := snapshot()
	shell(t, root, "touch bin/*")
	if _, again := snapshot(); again != first {
		t.Error("equal content gave another snapshot")
	}
	shell(t, root, "cp -p bin/* ../before; echo two > near; touch -r ../before near")
	if _, edited := snapshot(); edited == first {
		t.Error("an edit that kept the size and time went unnoticed")
	}

	copied := filepath.Join(t.TempDir(), "code")
	archive, _ := os.ReadFile(first)
	if err := l.Unpack(bytes.NewReader(archive), copied); err != nil {
		t.Fatal(err)
	}
	got := shell(t, copied, "stat -c %a bin/*; readlink near; cat near far data/set; ls -d empty")
	if want := "750\nbin/é b\none\noutside\nrows\nempty\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	shell(t, copied, "mkdir __pycache__; touch __pycache__/a.pyc empty/result")
	if written, err := Written(copied); err != nil || !slices.Equal(written, []string{copied + "/empty/result"}) {
		t.Errorf("the job wrote %v, %v", written, err)
	}
}

func TestAnOversizedWorkspaceNamesItsLargestFiles(t *testing.T) {
	root := t.TempDir()
	shell(t, root, "truncate -s 30M small.bin; truncate -s 50M large.bin")
	l, _ := list(t, root)
	err := l.Check(79)
	if l.Check(80) != nil || err == nil || !strings.Contains(err.Error(), "large.bin (50 MiB), small.bin (30 MiB)") {
		t.Errorf("got %v", err)
	}
}
