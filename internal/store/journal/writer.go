package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/atomicfile"
)

const (
	// A Writer reserves reserveAhead of disk space beyond its lines. The last endingReserve of that is for the ending.
	reserveAhead  = 64 << 10
	endingReserve = 32 << 10
	// briefMessage is how much of a failure's message is kept, where the whole failure does not fit.
	briefMessage = 2000
	// fullDiskPause is how long to wait before writing to a full disk again.
	fullDiskPause = 2 * time.Second
)

// A Writer records a job's events. A full disk must neither end the training nor hide how it ended, so events wait
// until there is space, and space for the ending is reserved in advance.
type Writer struct {
	mu   sync.Mutex
	file File
	// reserved is how much disk space the file has been given. It is zero where the file system cannot reserve any.
	reserved int64
	waiting  []Event
	retry    *time.Timer
}

// Create starts a job's journal. It fails if one exists, so there is one writer.
func Create(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	w := &Writer{file: File{file: file}}
	return w, w.reserve(0)
}

// Append adds an event. If it fails, the event is tried again later, and is lost only if the
// ending comes first. An ending is on disk when it returns.
func (w *Writer) Append(event Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if event.Kind != Ended {
		w.waiting = append(w.waiting, event)
		return w.drain()
	}
	lost := w.drain()
	w.waiting = nil
	return errors.Join(lost, w.end(event))
}

func (w *Writer) drain() error {
	for ; len(w.waiting) > 0; w.waiting = w.waiting[1:] {
		line, err := Encode(w.waiting[0])
		if err == nil {
			err = w.reserve(len(line))
		}
		if err == nil {
			err = w.file.write(line)
		}
		if err != nil {
			w.drainLater()
			return err
		}
	}
	return nil
}

func (w *Writer) drainLater() {
	if w.retry != nil {
		w.retry.Reset(fullDiskPause)
		return
	}
	w.retry = time.AfterFunc(fullDiskPause, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		_ = w.drain() // Append has returned the error already
	})
}

// reserve makes space for that many more bytes, and fails if they would use the space kept for the ending.
func (w *Writer) reserve(more int) error {
	size := w.file.size + int64(more)
	if size+endingReserve <= w.reserved {
		return nil
	}
	if allocate(w.file.file, size+reserveAhead) == nil {
		w.reserved = size + reserveAhead
	} else if w.reserved > 0 {
		return syscall.ENOSPC
	}
	return nil
}

func (w *Writer) end(event Event) error {
	err := w.file.AppendLine(line{version, event})
	if err != nil && event.Failure != nil {
		brief := *event.Failure
		brief.Message, brief.Output, brief.Stacks = fmt.Sprintf("%.*s", briefMessage, brief.Message), nil, nil
		brief.Hint = "the disk was too full to keep more of this failure; see the job's logs"
		event.Failure = &brief
		err = w.file.AppendLine(line{version, event})
	}
	return errors.Join(err, w.release(), w.file.Sync(), atomicfile.Sync(filepath.Dir(w.file.file.Name())))
}

func (w *Writer) release() error {
	if w.reserved == 0 {
		return nil
	}
	w.reserved = 0
	return w.file.file.Truncate(w.file.size)
}

// Close frees the unused space, and drops the events that still cannot be written.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	lost := w.drain()
	w.waiting = nil
	return errors.Join(lost, w.release(), w.file.Close())
}
