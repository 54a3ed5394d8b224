package poll

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesGrowToALimitAndAChangeResetsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer Pacer
		pause := func(changed bool) time.Duration {
			start := time.Now()
			if err := pacer.Wait(t.Context(), changed); err != nil {
				t.Fatal(err)
			}
			return time.Since(start)
		}
		first := pause(false)
		for range 100 {
			pause(false)
		}
		if idle, changed := pause(false), pause(true); first != shortest || idle != longest || changed != shortest {
			t.Errorf("paused %v at first, %v when idle and %v after a change", first, idle, changed)
		}
	})
}
