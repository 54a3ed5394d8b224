package monitor

import (
	"bytes"
	"context"
	"io"

	"github.com/corral-ml/corral/internal/store/logs"
)

// A TrialLog is the end of what a trial has printed, which is Size bytes in all. Cut says that there are earlier lines.
type TrialLog struct {
	Lines []string `json:"lines"`
	Size  int64    `json:"size"`
	Cut   bool     `json:"cut"`
}

// A tail keeps at least the last tailBytes of what is written to it.
type tail struct {
	data []byte
	size int64
}

// A progress bar takes many bytes for one line.
const tailBytes, tailLines = 256 << 10, 1000

func (t *tail) Write(data []byte) (int, error) {
	if t.data, t.size = append(t.data, data...), t.size+int64(len(data)); len(t.data) > 2*tailBytes {
		t.data = bytes.Clone(t.data[len(t.data)-tailBytes:])
	}
	return len(data), nil
}

// WholeTrialLog returns a function that writes all that a trial has printed. A slow reader then holds up nobody.
func (w *Watcher) WholeTrialLog(ctx context.Context, name string, id int) (write func(io.Writer) error, err error) {
	err = w.withTrial(name, id, func(e *experiment) {
		own := e.snapshot()
		write = func(to io.Writer) error { return own.WriteLog(ctx, to, id) }
	})
	return write, err
}

// TrialLog returns a trial's last lines, as a terminal would leave them.
func (w *Watcher) TrialLog(ctx context.Context, name string, id int) (TrialLog, error) {
	var end tail
	write, err := w.WholeTrialLog(ctx, name, id)
	if err == nil {
		err = write(&end)
	}
	lines := logs.LinesOf(end.data)
	log := TrialLog{Lines: []string{}, Size: end.size, Cut: int64(len(end.data)) < end.size || len(lines) > tailLines}
	if log.Cut && len(lines) > 1 {
		lines = lines[max(1, len(lines)-tailLines):] // the first may have lost its start
	}
	for _, line := range lines {
		log.Lines = append(log.Lines, line.Text)
	}
	return log, err
}
