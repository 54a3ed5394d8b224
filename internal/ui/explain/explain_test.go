package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/spec"
)

func TestAnUnusualExitCodeIsGivenOnce(t *testing.T) {
	for want, failure := range map[string]spec.Failure{
		"exited with code 7":                {ExitCode: 7, Message: "exited with code 7"},
		"raised KeyError":                   {ExitCode: 1, Message: "raised KeyError"},
		"raised KeyError: 17 (exit code 7)": {ExitCode: 7, Message: "raised KeyError: 17"},
		"raised KeyError: 7 (exit code 7)":  {ExitCode: 7, Message: "raised KeyError: 7", Location: "a.py:1"},
		"raised KeyError after a fatal signal": {
			ExitCode: 134, Message: "raised KeyError after a fatal signal", Signal: "X",
		},
	} {
		failure.Reason = spec.ReasonError
		if got := Why(spec.AppStatus{Failure: &failure}); !strings.Contains(got, "cause:  "+want+"\n") {
			t.Errorf("got %q, want the cause %q", got, want)
		}
	}
}

func TestWhyFallsBackOnTheLastRestartAndEscapesOutput(t *testing.T) {
	status := spec.AppStatus{
		Handle: spec.Handle{Scheduler: "local", ID: "a"}, State: spec.Succeeded, NumRestarts: 2, NumRequeues: 1,
		Submitted: time.Unix(0, 0), Ended: time.Unix(90, 0), LogDir: "/logs",
		LastRestart: &spec.Failure{
			Reason: spec.ReasonHang, Attempt: 1, Message: "hung", Output: []string{"a\x1b]0;", "b"},
		},
	}
	const want = `local://corral/a succeeded after 1m30s, with 2 restarts, requeued 1 time
Its last restart was after attempt 1:
  cause:  hung
  output: | a\x1b]0;
          | b
  logs:   /logs
`
	if got := Why(status); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestStacksCountManyHostsAndShortenInstalledPaths(t *testing.T) {
	got := Stacks([]spec.Stack{
		{
			Role: "a", Ranks: []int{0, 1, 2, 3}, Hosts: []string{"w", "x", "y", "z"},
			Frames: []string{"/site-packages/t.py:1"},
		},
		{Role: "a", Ranks: []int{4}, Hosts: []string{"v"}, Suspect: "it is alone"},
	}, true)
	if want := "a ranks 0-3 on 4 hosts\n    t.py:1\n\na rank 4 on v  <- the odd one out: it is alone\n"; got != want {
		t.Errorf("got %q", got)
	}
}
