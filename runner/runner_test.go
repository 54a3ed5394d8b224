package runner_test

import (
	"errors"
	"testing"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testkit/testhome"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

func TestMain(m *testing.M) {
	corral.Init()
	testhome.Main(m)
}

func TestEachMistakeHasItsOwnError(t *testing.T) {
	jobs, err := runner.New()
	if err != nil {
		t.Fatal(err)
	}
	app := spec.App{Name: "a", Roles: []spec.Role{{Name: "a", Entrypoint: "true", NumReplicas: 1}}}
	expect := func(target any) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if !errors.As(err, target) {
				t.Errorf("got %v, want a %T", err, target)
			}
		}
	}
	expect(new(*spec.HandleError))(jobs.Resolve(t.Context(), "local://"))
	expect(new(*spec.UnknownJobError))(jobs.Resolve(t.Context(), "nothing"))
	expect(new(*spec.UnknownJobError))(jobs.Status(t.Context(), spec.Handle{Scheduler: "local", ID: "../sdk"}))
	expect(new(*spec.UnknownSchedulerError))(jobs.Run(t.Context(), app, runner.Options{Scheduler: "cloud"}))
	expect(new(*spec.OptionError))(jobs.Run(t.Context(), app, runner.Options{Config: spec.RunConfig{"log_dir": 1}}))
}
