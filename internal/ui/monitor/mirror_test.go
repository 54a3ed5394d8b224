package monitor

import (
	"bytes"
	"math"
	"os"
	"testing"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func TestAMirrorDropsOutputOverItsLimitButNoReports(t *testing.T) {
	m := &mirror{root: t.TempDir(), output: logs.NewCopy(128 << 10), reports: logs.NewCopy(math.MaxInt64)}
	lines := bytes.Repeat([]byte("a line\n"), 10_000)
	for stream, wantWhole := range map[spec.Stream]bool{spec.Stdout: false, logs.Reports: true} {
		source := logs.Source{Role: "train", Stream: stream}
		for range 10 {
			if err := m.store(scheduler.Output{Source: scheduler.Source(source), Data: lines}); err != nil {
				t.Fatal(err)
			}
		}
		kept, err := os.ReadFile(logs.FileOf(m.root, source).Path)
		if err != nil || bytes.Equal(kept, bytes.Repeat(lines, 10)) != wantWhole {
			t.Errorf("%s: kept %d bytes, with error %v", stream, len(kept), err)
		}
	}
}
