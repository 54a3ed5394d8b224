package kubernetes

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
		pod := feed{source: scheduler.Source{Role: "a", Replica: 2}}
		got, line, isFrame := pod.parse("2026-01-02T03:04:05.000000006Z " + fmt.Sprintf(frameFormat, number, 1, rank, spec.Stderr, data))
		if !isFrame || got != number || !bytes.Equal(line.Data, data) || line.Source != (scheduler.Source{Role: "a", Replica: 2, Attempt: 1, Rank: rank, Stream: spec.Stderr}) {
			t.Errorf("got frame %d, %+v", got, line)
		}
		if _, _, isFrame := pod.parse(other); isFrame && (!strings.Contains(other, " attempt ") || !strings.Contains(other, " rank ")) {
			t.Errorf("%q passes for a frame", other)
		}
	})
}
