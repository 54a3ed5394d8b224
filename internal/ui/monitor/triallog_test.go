package monitor

import (
	"io"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func TestOnlyTheEndOfALongTrialLogIsRead(t *testing.T) {
	text := strings.Repeat("x", tailBytes/2) + strings.Repeat("y", tailBytes-1) + "z"
	var end tail
	written, err := logs.File{Path: proptest.File(t, "0.log", text)}.WriteTo(&end)
	if err != nil || written != int64(len(text)) || end.size != written {
		t.Fatalf("wrote %d and counted %d of %d bytes: %v", written, end.size, len(text), err)
	}
	// A read of the whole file would have kept all of it, since it is under twice tailBytes.
	if string(end.data) != text[tailBytes/2:] {
		t.Errorf("kept %d bytes", len(end.data))
	}
}

func TestTheTailOfAStreamStaysBounded(t *testing.T) {
	var end tail
	for range 100 {
		_, _ = io.WriteString(&end, strings.Repeat("x", tailBytes/10)+"\n")
	}
	if len(end.data) < tailBytes || len(end.data) > 2*tailBytes || end.size != 100*(tailBytes/10+1) {
		t.Errorf("kept %d bytes of %d", len(end.data), end.size)
	}
}
