package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/runner"
)

func TestTheColonOfAHandleDoesNotStartAPath(t *testing.T) {
	for text, want := range map[string]string{
		"last:out/model.pt":             "out/model.pt",
		"slurm://corral/train-a1:a:b":   "a:b",
		"train:s3://looks/like/a/place": "s3://looks/like/a/place",
		"slurm://corral/train-a1":       "slurm://corral/train-a1", // it has no path
	} {
		if got := text[pathStart(text):]; got != want {
			t.Errorf("the path in %s is %s, want %s", text, got, want)
		}
	}
}

func TestALogTargetMayEndInARoleAndReplicas(t *testing.T) {
	for _, c := range []struct {
		target, job, role string
		replicas          []int
	}{
		{"last", "last", "", nil},
		{"last/trainer/", "last", "trainer", nil},
		{"local://corral/a1", "local://corral/a1", "", nil},
		{"local://corral/a1/trainer/0,2", "local://corral/a1", "trainer", []int{0, 2}},
	} {
		var options runner.LogOptions
		job, err := splitLogTarget(c.target, &options)
		if err != nil || job != c.job || options.Role != c.role || !slices.Equal(options.Replicas, c.replicas) {
			t.Errorf("%s gives %q, %q, %v and %v", c.target, job, options.Role, options.Replicas, err)
		}
	}
	if _, err := splitLogTarget("last/trainer/first", new(runner.LogOptions)); !isBadInput(err) {
		t.Errorf("a replica that is no number gives %v", err)
	}
}

func TestCfgIsRespelledOnlyWhereCobraReadsIt(t *testing.T) {
	for typed, want := range map[string]string{
		"pool start -cfg a=1":             "pool start --cfg a=1",
		"search run -cfg=a=1 -- run -cfg": "search run --cfg=a=1 -- run -cfg",
		"run train.py -cfg mine":          "run train.py -cfg mine",
	} {
		if got := strings.Join(respellCfg(strings.Fields(typed)), " "); got != want {
			t.Errorf("%s becomes %s, want %s", typed, got, want)
		}
	}
}

func TestATokenFileIsMadeOnceAndMustBePrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	first, err := loadToken(path)
	if again, _ := loadToken(path); err != nil || first == "" || again != first {
		t.Fatalf("got %q and then %q: %v", first, again, err)
	}
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := loadToken(path); err == nil {
		t.Error("a token that anyone can read is accepted")
	}
}
