package agent

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/storage"
)

func TestNoCheckpointGoesByDefaultWhereItWouldEndWithThePod(t *testing.T) {
	for _, c := range []struct {
		ephemeral bool
		storage   string
		refused   bool
	}{{true, "", true}, {true, "runs", false}, {false, "", false}} {
		a := &agent{Config: Config{Run: t.TempDir(), Ephemeral: c.ephemeral}}
		a.role.Checkpoints.Storage = c.storage
		store, err := a.ranksStore(nil)
		if err == nil {
			err = storage.Write(t.Context(), store, "checkpoint/weights", "1")
		}
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "volume=CLAIM") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
