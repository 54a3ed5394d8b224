package remote

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

func FuzzAFrameKeepsEveryByte(f *testing.F) {
	f.Add([]byte("loss 0.4\r\x1b[K \"é\" \xff\n"), 3, -1, "2026-01-02T03:04:05.1Z 0 attempt 0 rank 1 stdout \"torn")
	f.Add([]byte{}, 0, 8191, "corral: the agent's own line, which is no frame at all")
	f.Fuzz(func(t *testing.T, data []byte, number, rank int, other string) {
		log := Log{Role: "a", Replica: 2}
		line := "2026-01-02T03:04:05.000000006Z " + fmt.Sprintf(frameFormat, number, 1, rank, spec.Stderr, data)
		source := scheduler.Source{Role: "a", Replica: 2, Attempt: 1, Rank: rank, Stream: spec.Stderr}
		got, frame, ok := parseFrame(line, log)
		if !ok || got != number || !bytes.Equal(frame.Data, data) || frame.Source != source {
			t.Errorf("got frame %d, %+v", got, frame)
		}
		_, _, ok = parseFrame(other, log)
		if ok && (!strings.Contains(other, " attempt ") || !strings.Contains(other, " rank ")) {
			t.Errorf("%q passes for a frame", other)
		}
	})
}
