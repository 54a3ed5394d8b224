package jobdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// withHistory returns a job with an incarnation for each letter: Pre-empted, Failed by itself, lost Quickly or
// lost Late.
func withHistory(t *testing.T, letters string) Dir {
	dir, start := Dir(t.TempDir()), time.Now()
	for i, letter := range letters {
		last := journal.Event{Time: start, Kind: journal.Noticed}
		switch letter {
		case 'P', 'F':
			reason := map[rune]spec.Reason{'P': spec.ReasonPreempted, 'F': spec.ReasonOOM}[letter]
			last.Kind, last.State, last.Failure = journal.Ended, spec.Failed, &spec.Failure{Reason: reason}
		case 'L':
			last.Time = start.Add(time.Hour)
		}
		data, err := journal.Encode(journal.Event{Time: start, Kind: journal.Noticed}, last)
		check(t, err, os.WriteFile(dir.Journal(i), data, 0o600))
	}
	return dir
}

func TestWhenAJobIsRequeued(t *testing.T) {
	for _, c := range []struct {
		history                               string
		afterLoss, noRequeue, cancelled, want bool
	}{
		{history: "", afterLoss: true},
		{history: "F", afterLoss: true},
		{history: "P", want: true},
		{history: "P", noRequeue: true},
		{history: "P", cancelled: true},
		{history: "Q"},
		{history: "QQQQ", afterLoss: true, want: true},
		{history: "QQQQQ", afterLoss: true},
		{history: "QQLQQ", afterLoss: true, want: true},
		{history: "QQQQPQ", afterLoss: true, want: true},
	} {
		dir, app := withHistory(t, c.history), spec.App{Roles: []spec.Role{{NoRequeue: c.noRequeue}}}
		if c.cancelled {
			check(t, dir.RequestCancel(false))
		}
		if dir.ShouldRequeue(app, max(len(c.history)-1, 0), c.afterLoss) != c.want {
			t.Errorf("it is wrong for %+v", c)
		}
	}
}

func TestOnlyTheLatestIncarnationEndsTheJob(t *testing.T) {
	events, err := withHistory(t, "PPPPPPPPPPF").Events() // journal.10 must sort after journal.9
	check(t, err)
	var reasons []spec.Reason
	for _, event := range events {
		if IsEnding(event) {
			reasons = append(reasons, event.Failure.Reason)
		}
	}
	if len(reasons) != 1 || reasons[0] != spec.ReasonOOM {
		t.Errorf("it has the endings %v", reasons)
	}
}

func TestCopyPathOverwritesNothing(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	check(t, os.MkdirAll(at("out"), 0o750), os.Mkdir(at("here"), 0o700),
		os.WriteFile(at("out/model"), []byte("new"), 0o600), os.WriteFile(at("here/model"), []byte("old"), 0o600))
	for _, c := range []struct{ from, to, want string }{
		{"out", "copy", "<nil>"},
		{"out/model", "out", "<nil>"}, // it is there already
		{"out/model", "here", "exists already"},
		{"out", "out/inner", "is inside"},
		{"absent", "here", "the job has no"},
	} {
		err := CopyPath(at(c.from), at(c.to))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	kept, _ := os.ReadFile(at("here/model"))
	copied, err := os.Stat(at("copy/model"))
	if err != nil || copied.Mode().Perm() != 0o600 || string(kept) != "old" {
		t.Errorf("the copy is %+v, %v, and the other file has %q", copied, err, kept)
	}
}
