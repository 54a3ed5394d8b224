package coordinator

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// comeBack starts the next life of a job that has ended.
func (w *world) comeBack() {
	w.lives, w.events, w.orders = append(w.lives, w.events), nil, nil
	w.machine = NewMachine(w.app, w.now)
	w.machine.Resume(w.lives, w.saves)
	for _, id := range w.ids {
		w.report(id, Report{Join: &Join{ID: id}})
		w.report(id, Report{Idle: &Idle{}})
	}
}

func (w *world) preemptJob() {
	w.report(a0, Report{Abort: &spec.Failure{Reason: spec.ReasonPreempted}})
	w.settle()
}

func (w *world) expectNotice(text string) {
	w.Helper()
	if !slices.ContainsFunc(w.events, func(e journal.Event) bool { return strings.Contains(e.Text, text) }) {
		w.Fatalf("no notice has %q", text)
	}
}

func TestRestartArgumentsWaitForASave(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Procs: 1, MaxRetries: 9, RestartArgs: []string{"--resume"}})
	expect := func(attempt int, saved bool) {
		t.Helper()
		for _, id := range w.ids {
			if start := w.started[id]; start.Attempt != attempt || start.Saved != saved {
				t.Fatalf("%v got %+v", id, start)
			}
		}
	}
	w.report(a0, Report{Wrote: 7})
	w.exit(a1, cause.Killed)
	w.settle()
	expect(1, false)
	w.expectNotice("attempt 1 starts without the restart arguments")

	w.report(a0, Report{Saved: &Save{File: "out/ckpt.pt"}})
	w.exit(a1, cause.Killed)
	w.settle()
	expect(2, true)
	w.expectNotice("attempt 2 gets the restart arguments, since the job has saved out/ckpt.pt")

	w.preemptJob()
	w.comeBack()
	expect(3, true)
}

func TestNotesReachTheLaterAttemptsOfTheirOwner(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, RetryPolicy: spec.RetryReplica}, spec.Role{Name: "b", NumReplicas: 2})
	b1 := ReplicaID{"b", 1}
	w.report(a0, Report{Saved: &Save{Key: "k", Note: "of a0"}})
	w.report(b0, Report{Saved: &Save{Key: "k", Note: "old"}})
	w.report(b1, Report{Saved: &Save{Key: "k", Note: "new"}})
	w.report(b1, Report{Saved: &Save{Note: "no key"}})
	w.preemptJob()
	w.comeBack()
	for id, want := range map[ReplicaID]map[string]string{a0: {"k": "of a0"}, a1: nil, b0: {"k": "new"}, b1: {"k": "new"}} {
		if start := w.started[id]; !cmp.Equal(start.Notes, want) || start.Saved != (want != nil) {
			t.Errorf("%v got %+v", id, start)
		}
	}
}

func TestSavingAtEveryStepGrowsNothing(t *testing.T) {
	w := newWorld(t, spec.Role{Name: "a", NumReplicas: 400, RetryPolicy: spec.RetryReplica})
	events, note := len(w.events), strings.Repeat("x", 1500)
	for step := range 1000 {
		w.report(w.ids[min(step, 399)], Report{Saved: &Save{Key: fmt.Sprint(step), Note: note, Digest: uint32(step)}})
	}
	path := filepath.Join(t.TempDir(), "saves")
	file := openSavesFile(path)
	file.put(journal.Saves{})
	file.put(w.saves)
	file.close()
	saves, err := journal.ReadSaves(path)
	if notes := saves.NotesOf("a/399"); err != nil || len(notes) != 16 || notes["999"] != note {
		t.Errorf("%d notes, %v", len(notes), err)
	}
	if len(w.events) != events || len(saves.Notes)*len(note) > 256<<10 || len(saves.Digests) > 256 {
		t.Errorf("%d more events, %d notes, %d digests", len(w.events)-events, len(saves.Notes), len(saves.Digests))
	}
}

func TestATimeLimitRequeuesOnlyAJobThatResumes(t *testing.T) {
	for name, c := range map[string]struct {
		role   spec.Role
		shown  bool
		reason spec.Reason
	}{
		"shown":        {shown: true, reason: spec.ReasonPreempted},
		"requeue":      {role: spec.Role{Requeue: true}, reason: spec.ReasonPreempted},
		"restart_args": {role: spec.Role{RestartArgs: []string{"x"}}, reason: spec.ReasonPreempted},
		"no_requeue":   {role: spec.Role{NoRequeue: true}, shown: true, reason: spec.ReasonTimeout},
	} {
		c.role.Name, c.role.NumReplicas = "a", 1
		w := newWorld(t, c.role)
		w.report(a0, Report{TimeLimit: true})
		if c.shown {
			w.expectOrders("")
			w.report(a0, Report{Resumes: true})
		}
		w.expectOrders("stop a0")
		w.settle()
		if ending := journal.Ending(w.events); ending.Failure.Reason != c.reason {
			t.Errorf("%s: %+v", name, ending.Failure)
		}
	}
}

func TestAJobThatCannotResumeGetsItsWholeLimit(t *testing.T) {
	for _, finishes := range []bool{true, false} {
		w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1})
		w.report(a0, Report{Saved: &Save{File: "model.pt"}})
		w.report(a0, Report{TimeLimit: true})
		w.pass(time.Minute)
		w.expectOrders("")
		w.expectNotice("--requeue")
		if finishes {
			w.exit(a0, cause.CleanExit)
			w.expectEnding(spec.Succeeded, "")
		} else if w.preemptJob(); journal.Ending(w.events).LimitHint != notResumableHint {
			t.Errorf("it ended with %+v", journal.Ending(w.events))
		}
	}
}

func TestAJobThatFinishesInItsGracePeriodHasSucceeded(t *testing.T) {
	for kind, want := range map[cause.Kind]spec.State{cause.CleanExit: spec.Succeeded, cause.Stopped: spec.Failed} {
		w := newWorld(t, spec.Role{Name: "a", NumReplicas: 2, Requeue: true})
		w.report(a0, Report{TimeLimit: true})
		w.exit(a0, cause.CleanExit)
		w.exit(a1, kind)
		if got := journal.Ending(w.events).State; got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
}

func TestAJobThatGetsNoFurtherStopsComingBack(t *testing.T) {
	const nothing = 0
	for _, digests := range [][]uint32{{nothing, nothing}, {1, 1, 1}, {1, nothing, 2, 3, 2, nothing}} {
		w := newWorld(t, spec.Role{Name: "a", NumReplicas: 1, Requeue: true})
		for life, digest := range digests {
			if digest != nothing {
				w.report(a0, Report{Saved: &Save{Digest: digest}})
			}
			w.report(a0, Report{TimeLimit: true})
			w.settle()
			ending, last := journal.Ending(w.events), life == len(digests)-1
			if ending.Interrupts() == last || last && ending.Failure.Hint != stalledHint {
				t.Fatalf("life %d of %v ended with %+v", life, digests, ending.Failure)
			}
			w.comeBack()
		}
	}
}

func TestOnlyBriefPreemptionsWithoutASaveEndAJob(t *testing.T) {
	for _, c := range []struct {
		lasts time.Duration
		saves bool
		lives int
	}{{time.Second, false, mostBriefStalls}, {time.Second, true, 30}, {time.Hour, false, 30}} {
		w, lives := newWorld(t, spec.Role{Name: "a", NumReplicas: 1}), 1
		for ; lives < 30; lives++ {
			if w.pass(c.lasts); c.saves {
				w.report(a0, Report{Saved: &Save{}})
			}
			if w.preemptJob(); !journal.Ending(w.events).Interrupts() {
				break
			}
			w.comeBack()
		}
		if lives != c.lives {
			t.Errorf("%+v had %d lives", c, lives)
		}
	}
}
