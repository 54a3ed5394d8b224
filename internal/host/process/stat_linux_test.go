package process

import (
	"strings"
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzNoNameChangesTheStatusOfAProcess(f *testing.F) {
	proptest.Seeds(f, "python", "a) Z 1 (b\n", "")
	f.Fuzz(func(t *testing.T, name string) {
		stat := "7 (" + name + ") T 5 7 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 1" + strings.Repeat(" 0", 32)
		want := Info{PID: 7, Parent: 5, Session: 6, CPU: 100 * time.Millisecond, Suspended: true}
		if got, whole := parseStat(7, []byte(stat)); !whole || got != want {
			t.Errorf("got %+v", got)
		}
	})
}
