package monitor

import (
	"bytes"
	"context"
	"io"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/search"
)

// A TrialLog is the end of a trial's output. Size counts all its bytes, and Cut says that there are earlier lines.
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

// tailBytes is generous, since a progress bar takes many bytes for one line.
const tailBytes, tailLines = 256 << 10, 1000

func (t *tail) Write(data []byte) (int, error) {
	t.data, t.size = append(t.data, data...), t.size+int64(len(data))
	if len(t.data) > 2*tailBytes {
		t.data = bytes.Clone(t.data[len(t.data)-tailBytes:])
	}
	return len(data), nil
}

// ReadFrom lets io.Copy skip all but the end of a file, so that a poll costs the same however long the log is.
func (t *tail) ReadFrom(r io.Reader) (int64, error) {
	var skipped int64
	if file, isFile := r.(*io.SectionReader); isFile && file.Size() > tailBytes {
		skipped, _ = file.Seek(-tailBytes, io.SeekEnd) // the offset is within the file
		t.data, t.size = nil, t.size+skipped
	}
	copied, err := io.Copy(struct{ io.Writer }{t}, r)
	return skipped + copied, err
}

// WholeTrialLog returns a function that writes all of a trial's output. The function holds no lock, so a slow client
// blocks no other request.
func (w *Watcher) WholeTrialLog(ctx context.Context, name string, id int) (write func(io.Writer) error, err error) {
	err = w.withTrial(name, id, func(e *experiment) error {
		own := e.snapshot()
		write = func(to io.Writer) error { return own.WriteLog(ctx, to, id) }
		return nil
	})
	return write, err
}

// TrialLog returns a trial's last lines, as a terminal would leave them.
func (w *Watcher) TrialLog(ctx context.Context, name string, id int) (TrialLog, error) {
	var end tail
	var ofJob *search.Experiment
	err := w.withTrial(name, id, func(e *experiment) error {
		if e.Trials[id].Job == "" {
			return e.WriteLog(ctx, &end, id)
		}
		ofJob = e.snapshot() // a job's output may come from a cluster, so it is read without the search's lock
		return nil
	})
	if ofJob != nil {
		err = ofJob.WriteLog(ctx, &end, id)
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
