package logs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/corral-ml/corral/spec"
)

// pipeCapacity is the most that a process can enlarge its pipe to, by default.
const pipeCapacity = 1 << 20

var readBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// WarnsOfGap reports whether a notice says that some output is lost.
func WarnsOfGap(notice string) bool { return strings.Contains(notice, "WARNING: output") }

// A Recorder writes the output of one replica's processes.
type Recorder struct {
	root, role string
	replica    int
	secrets    Secrets
	failed     func(error)

	mu        sync.Mutex
	index     *os.File
	indexSize int64
	writes    int64
}

// NewRecorder starts a replica's logs under root. When output cannot be stored
// it is dropped, so that the job goes on, and failed is called, once.
func NewRecorder(root, role string, replica int, secrets Secrets, failed func(error)) (*Recorder, error) {
	if err := os.MkdirAll(replicaDir(root, role, replica), 0o777); err != nil {
		return nil, err
	}
	index, err := os.OpenFile(indexPath(root, role, replica), os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	size, err := index.Seek(0, io.SeekEnd) // a requeued job goes on where it was
	if err != nil {
		return nil, errors.Join(err, index.Close())
	}
	var once sync.Once
	return &Recorder{
		root: root, role: role, replica: replica, secrets: secrets, index: index, indexSize: size - size%entrySize,
		failed: func(err error) { once.Do(func() { failed(err) }) },
	}, nil
}

func (r *Recorder) note(e entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Time = time.Now().UnixNano()
	if e.Rank != UsageRank { // which says nothing of progress
		r.writes++
	}
	_, err := r.index.WriteAt(e.encode(), r.indexSize)
	if err == nil {
		r.indexSize += entrySize
	}
	return err
}

// A Capture records one process's two streams.
type Capture struct {
	// Stdout and Stderr are for the process to write to.
	Stdout, Stderr *os.File
	out, err       *stream
}

// Capture starts recording for a process that is about to start.
func (r *Recorder) Capture(attempt, rank int) (*Capture, error) {
	source := Source{Role: r.role, Replica: r.replica, Rank: rank, Attempt: attempt}
	out, err := r.open(source, spec.Stdout)
	if err != nil {
		return nil, fmt.Errorf("open a log: %w", err)
	}
	errs, err := r.open(source, spec.Stderr)
	if err != nil {
		out.close()
		return nil, fmt.Errorf("open a log: %w", err)
	}
	return &Capture{Stdout: out.input, Stderr: errs.input, out: out, err: errs}, nil
}

// Close stores what has been written so far and stops recording. It does not
// wait for writers.
func (c *Capture) Close() {
	c.out.close()
	c.err.close()
}

type stream struct {
	recorder    *Recorder
	input, pipe *os.File
	raw         syscall.RawConn
	file        *os.File

	mu      sync.Mutex // keeps reads from pipe in order, and guards the rest
	entry   entry
	held    []byte
	written time.Time
	tap     func(data []byte, last bool)
}

func (r *Recorder) open(source Source, name spec.Stream) (*stream, error) {
	source.Stream = name
	file, size, err := r.openFile(source)
	if err != nil {
		return nil, err
	}
	s := &stream{recorder: r, file: file, entry: entry{End: size, Attempt: int32(source.Attempt), Rank: int32(source.Rank), Stream: numberOf(name)}}
	s.pipe, s.input, err = os.Pipe()
	if err == nil {
		err = syscall.SetNonblock(int(s.input.Fd()), false)
	}
	if err == nil {
		s.raw, err = s.pipe.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	go func() {
		for s.raw.Read(func(fd uintptr) bool { return s.move(fd) > 0 }) == nil { //nolint:revive // the condition does the work
		}
	}()
	return s, nil
}

// move stores what one read of the pipe gives, and returns its size. It never blocks on the pipe.
func (s *stream) move(fd uintptr) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entry.Closed {
		return 0
	}
	buffer := readBuffers.Get().(*[64 << 10]byte)
	defer readBuffers.Put(buffer)
	n, _ := syscall.Read(int(fd), buffer[:])
	if n <= 0 {
		return 0
	}
	data := buffer[:n]
	if len(s.held) > 0 {
		data = append(s.held, data...)
	}
	s.store(data)
	s.written = time.Now()
	return n
}

func (s *stream) store(data []byte) {
	data, s.held = s.recorder.secrets.mask(data, s.entry.Closed)
	if s.tap != nil {
		s.tap(data, s.entry.Closed)
	}
	n, err := s.file.WriteAt(data, s.entry.End)
	if s.entry.End += int64(n); n > 0 || s.entry.Closed && s.entry.End > 0 {
		err = errors.Join(err, s.recorder.note(s.entry))
	}
	if err != nil {
		s.recorder.failed(err)
	}
}

// flush stores all that is in the pipe now, even if a writer keeps adding to it.
func (s *stream) flush() {
	_ = s.raw.Control(func(fd uintptr) { // fails only after close
		for moved, n := 0, 1; n > 0 && moved <= pipeCapacity; moved += n {
			n = s.move(fd)
		}
	})
}

func (s *stream) close() {
	s.flush()
	s.mu.Lock()
	s.entry.Closed = true
	s.store(s.held)
	s.mu.Unlock()
	if err := errors.Join(s.input.Close(), s.pipe.Close(), s.file.Close()); err != nil {
		s.recorder.failed(err)
	}
}

// Written returns how many writes the processes have made, to any stream.
func (r *Recorder) Written() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writes
}
