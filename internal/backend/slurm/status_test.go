package slurm

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestStatusLeavesACancelledJobInTheQueueUntilReconcile(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	b := Definition.Open(t.TempDir())
	app := spec.App{Name: "job", Roles: []spec.Role{{Name: "main", Entrypoint: "true", NumReplicas: 1}}}
	dir, calls := b.Jobs.Dir("job"), filepath.Join(bin, "scancel.calls")
	err := errors.Join(
		os.WriteFile(filepath.Join(bin, "squeue"), []byte("#!/bin/sh\necho '7|PENDING|job|Priority'"), 0o700),
		os.WriteFile(filepath.Join(bin, "scancel"), []byte("#!/bin/sh\necho \"$@\" >> \"$0.calls\""), 0o700),
		os.MkdirAll(string(dir), 0o700),
		dir.Write(jobdir.Record{Job: scheduler.Job{Handle: spec.Handle{Scheduler: "slurm", ID: "job"}, App: app}}),
	)
	if err != nil {
		t.Fatal(err)
	}
	expect := func(cancels int) func(spec.AppStatus, error) {
		return func(status spec.AppStatus, err error) {
			t.Helper()
			made, _ := os.ReadFile(calls)
			if err != nil || status.State != spec.Pending || strings.Count(string(made), "--name=job") != cancels {
				t.Errorf("it is %s after scancel %q, %v", status.State, made, err)
			}
		}
	}
	expect(0)(b.Reconcile(t.Context(), "job"))
	if err := dir.RequestCancel(false); err != nil {
		t.Fatal(err)
	}
	expect(0)(b.Status(t.Context(), "job"))
	expect(1)(b.Reconcile(t.Context(), "job"))
}
