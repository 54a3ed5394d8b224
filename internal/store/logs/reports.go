package logs

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/corral-ml/corral/spec"
)

// Reports is a third stream, of lines that Corral writes for a rank. It is not shown as output.
const Reports spec.Stream = "reports"

// streams holds the streams by their numbers in an index.
var streams = []spec.Stream{spec.Stdout, spec.Stderr, Reports}

// A ReportLog writes one rank's Reports, and is safe for concurrent use. Its file appears with the first line.
type ReportLog struct {
	recorder *Recorder
	source   Source

	mu    sync.Mutex
	file  *os.File
	entry entry
}

// Reports starts a rank's Reports.
func (r *Recorder) Reports(attempt, rank int) *ReportLog {
	return &ReportLog{
		recorder: r, source: Source{Role: r.role, Replica: r.replica, Rank: rank, Attempt: attempt, Stream: Reports},
		entry: entry{Attempt: int32(attempt), Rank: int32(rank), Stream: numberOf(Reports)},
	}
}

// Write adds whole lines, or none of them if the disk is full.
func (l *ReportLog) Write(lines []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if len(lines) == 0 || l.entry.Closed {
		return
	}
	if l.file == nil {
		l.file, l.entry.End, err = l.recorder.openFile(l.source)
	}
	if err == nil {
		_, err = l.file.WriteAt(lines, l.entry.End)
	}
	if err == nil {
		l.entry.End += int64(len(lines))
		err = l.recorder.addEntry(l.entry)
	}
	if err != nil {
		l.recorder.failed(err)
	}
}

// Close ends the stream.
func (l *ReportLog) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entry.Closed = true
	if l.file != nil {
		if err := errors.Join(l.recorder.addEntry(l.entry), l.file.Close()); err != nil {
			l.recorder.failed(err)
		}
	}
}

// openFile opens a source's file and returns its size, since a requeued job appends to it.
func (r *Recorder) openFile(source Source) (*os.File, int64, error) {
	path := source.path(r.root)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, 0, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}
