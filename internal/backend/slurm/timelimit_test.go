package slurm

import (
	"testing"
	"time"

	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestTheWarningLeavesHalfOfTheTimeLimit(t *testing.T) {
	app := spec.App{Roles: []spec.Role{{}, {Grace: new(spec.Duration(time.Hour))}}}
	for limit, want := range map[string]string{
		"": "1h0m15s", "UNLIMITED": "1h0m15s", "1-0": "1h0m15s", "10": "5m0s", "10:30": "5m15s", "1:00:00": "30m0s",
		"0-1:30": "45m0s",
	} {
		if got := warningLead(scheduler.Job{App: app, Config: spec.RunConfig{"time": limit}}); got.String() != want {
			t.Errorf("time=%s: %s, want %s", limit, got, want)
		}
	}
}

func TestGPUsAreCountedInEverySpelling(t *testing.T) {
	for text, want := range map[string]int{
		"(null)": 0, "gpu:4": 4, "gpu:a100:8(S:0-1),mps:100": 8, "gpu:1g.5gb:7(S:0,1),gpu:2080:2": 9,
	} {
		if got := countGPUs(text); got != want {
			t.Errorf("%s: %d, want %d", text, got, want)
		}
	}
}
