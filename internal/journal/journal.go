// Package journal records what happened to a job, as JSON lines with one writer.
package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/corral-ml/corral/spec"
)

// version rises when an older reader would misread a line. New kinds and fields
// that it can pass over leave it alone.
const version = 1

// A Kind says what an Event records.
type Kind string

// The kinds of event.
const (
	ReplicaChanged Kind = "replica" // a replica has a new State or Attempt
	Restarted      Kind = "restart" // Failure is being retried, in the scope that Role and Replica name
	Requeued       Kind = "requeue" // a new coordinator has taken the job over, after Failure
	Resized        Kind = "resize"  // an elastic group restarts, having lost the replica in Failure or found more
	Noticed        Kind = "notice"  // Text is worth telling the user
	Ended          Kind = "end"     // the job reached its final State
)

// An Event is one line of a journal.
type Event struct {
	Time     time.Time     `json:"time"`
	Kind     Kind          `json:"kind"`
	Role     string        `json:"role,omitempty"`
	Replica  int           `json:"replica,omitempty"`
	Attempt  int           `json:"attempt,omitempty"`
	Hostname string        `json:"hostname,omitempty"`
	State    spec.State    `json:"state,omitempty"`
	Failure  *spec.Failure `json:"failure,omitempty"`
	// Text is a sentence for the user.
	Text string `json:"text,omitempty"`
}

type line struct {
	Version int `json:"v"`
	Event
}

// A Store keeps a job's events.
type Store interface {
	Append(Event) error
}

// A File is a Store on disk.
type File struct {
	file *os.File
	size int64
}

// Create starts a journal. It fails if one exists, so there is one writer.
func Create(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return &File{file: file}, err
}

// Encode returns events as a journal's lines.
func Encode(events ...Event) ([]byte, error) {
	var data bytes.Buffer
	for _, event := range events {
		if err := json.NewEncoder(&data).Encode(line{version, event}); err != nil {
			return nil, err
		}
	}
	return data.Bytes(), nil
}

// Append adds an event. The last one is on disk when it returns. A failed write
// has no line end, so readers pass over it and the next event overwrites it.
func (f *File) Append(event Event) error {
	data, err := Encode(event)
	if err != nil {
		return err
	}
	n, err := f.file.WriteAt(data, f.size)
	if err != nil {
		return err
	}
	f.size += int64(n)
	if event.Kind == Ended {
		return f.file.Sync()
	}
	return nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

// A Reader reads a journal that may still be growing, or not exist yet.
type Reader struct {
	Path   string
	offset int64
	lines  int
}

// Next returns the events added since the last call. It leaves a torn last line
// unread.
func (r *Reader) Next() ([]Event, error) {
	file, err := os.Open(r.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(r.offset, io.SeekStart); err != nil {
		return nil, err
	}
	var events []Event
	for buffered := bufio.NewReader(file); ; {
		text, err := buffered.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return nil, err
		}
		var next line
		err = json.Unmarshal(text, &next)
		switch {
		case next.Version > version:
			return nil, fmt.Errorf("%s was written by a newer Corral (format %d); upgrade to read it", r.Path, next.Version)
		case err != nil || next.Version < 1:
			return nil, fmt.Errorf("%s:%d is damaged; remove that line, or the job with corral delete", r.Path, r.lines+1)
		}
		events = append(events, next.Event)
		r.offset += int64(len(text))
		r.lines++
	}
}
