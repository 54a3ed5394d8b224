package kubernetes

import (
	"testing"

	"github.com/corral-ml/corral/scheduler"
)

func TestOnlyAPodsOwnCopyOfTheCodeIsEphemeral(t *testing.T) {
	for option, want := range map[string]bool{"image": true, "volume": false, "workspace_path": false} {
		got := layoutOf(scheduler.Job{Config: map[string]any{option: "team"}}).Ephemeral
		if got != want {
			t.Errorf("with %s: got %t", option, got)
		}
	}
}
