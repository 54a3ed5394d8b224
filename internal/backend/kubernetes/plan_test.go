package kubernetes

import (
	"testing"

	"github.com/corral-ml/corral/scheduler"
)

func TestOnlyAPodsOwnCopyOfTheCodeIsFleeting(t *testing.T) {
	for option, want := range map[string]bool{"image": true, "volume": false, "workspace_path": false} {
		if got := isFleeting(scheduler.Job{Config: map[string]any{option: "team"}}); got != want {
			t.Errorf("with %s: got %t", option, got)
		}
	}
}
