package gc

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/corral-ml/corral/runner"
)

const week = 7 * 24 * time.Hour

// collect makes a home with the files, all a month old but those named fresh.tar, and returns those that are left.
func collect(t *testing.T, dryRun bool, files ...string) (left []string) {
	home, long := t.TempDir(), time.Now().Add(-4*week)
	t.Setenv("CORRAL_HOME", home)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, file := range files {
		check(os.MkdirAll(filepath.Dir(filepath.Join(home, file)), 0o700))
		check(os.WriteFile(filepath.Join(home, file), []byte("x"), 0o600))
	}
	check(filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == "fresh.tar" {
			return err
		}
		return os.Chtimes(path, long, long)
	}))
	r, err := runner.New()
	check(err)
	_, err = Collect(t.Context(), r, week, dryRun)
	check(err)
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		_, err := os.Stat(filepath.Join(home, file))
		return err != nil
	})
}

func TestOnlyWhatIsOldAndUnusedGoes(t *testing.T) {
	const checkpoints, fresh = "sdk/b/runs/.corral-job", "workspaces/fresh.tar"
	files := []string{"workspaces/old.tar", "sdk/a/corral.py", "cache/mirrors/job/index", checkpoints, fresh}
	if left := collect(t, false, files...); !slices.Equal(left, []string{checkpoints, fresh}) {
		t.Errorf("left: %v", left)
	}
	if left := collect(t, true, files...); !slices.Equal(left, files) {
		t.Errorf("a dry run left only %v", left)
	}
}

func TestAJobThatCannotBeReadKeepsEverySnapshot(t *testing.T) {
	files := []string{"jobs/local/train-a1/job.json", "workspaces/old.tar"}
	if left := collect(t, false, files...); !slices.Equal(left, files) {
		t.Errorf("left: %v", left)
	}
}
