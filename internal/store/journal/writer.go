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
	// A Writer takes roomAhead of the disk beyond its lines. The last endingRoom of that is for the ending alone.
	roomAhead  = 64 << 10
	endingRoom = 32 << 10
	// briefMessage is how much of a failure's message is kept, where the whole failure does not fit.
	briefMessage = 2000
	// fullDiskPause is how long a disk that is full is left alone.
	fullDiskPause = 2 * time.Second
)

// A Writer keeps a job's events. A full disk must not end the training, nor hide how
// it ended, so events wait for room, and the ending's is taken ahead.
type Writer struct {
	mu   sync.Mutex
	file File
	// room is how much of the disk it has been given, which is none where that cannot be done.
	room    int64
	waiting []Event
	retry   *time.Timer
}

// Create starts a job's journal. It fails if one exists, so there is one writer.
func Create(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	w := &Writer{file: File{file: file}}
	return w, w.keepRoom(0)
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
			err = w.keepRoom(len(line))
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
		_ = w.drain() // Append has said why
	})
}

// keepRoom fails if that many more bytes would take the ending's room.
func (w *Writer) keepRoom(more int) error {
	size := w.file.size + int64(more)
	if size+endingRoom <= w.room {
		return nil
	}
	if allocate(w.file.file, size+roomAhead) == nil {
		w.room = size + roomAhead
	} else if w.room > 0 {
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
	if w.room == 0 {
		return nil
	}
	w.room = 0
	return w.file.file.Truncate(w.file.size)
}

// Close gives back the room that it has not used, and drops the events that still have none.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	lost := w.drain()
	w.waiting = nil
	return errors.Join(lost, w.release(), w.file.Close())
}
