package logs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/stored"
	"github.com/corral-ml/corral/spec"
)

// chunkSize bounds the memory of playback, however long a line is.
const chunkSize = 256 << 10

// A Chunk is output of one source. Data is valid only until the next chunk.
type Chunk struct {
	Source Source
	Data   []byte
}

// A Player plays a job's logs back in the order in which they were written,
// also while they grow.
type Player struct {
	root       string
	wanted     func(Source) bool
	wholeLines bool
	emit       func(Chunk) error

	cursors []*cursor
	due     []*cursor // those with an entry to play, earliest first
	files   map[Source]*playing
	buffer  []byte
}

// A playing is how far one source has been played, and searched for a line end.
type playing struct {
	file            *os.File
	played, scanned int64
}

// NewPlayer returns a Player that passes the wanted sources' output to emit.
// With wholeLines, a line is held back until it ends, unless it is a progress
// bar. Only a line too long for one chunk is then split, and no other source's
// chunk comes between its parts.
func NewPlayer(root string, app spec.App, wanted func(Source) bool, wholeLines bool, emit func(Chunk) error) *Player {
	p := &Player{root: root, wanted: wanted, wholeLines: wholeLines, emit: emit, files: map[Source]*playing{}, buffer: make([]byte, chunkSize)}
	for _, role := range app.Roles {
		for replica := range role.NumReplicas {
			p.cursors = append(p.cursors, &cursor{path: indexPath(root, role.Name, replica), role: role.Name, replica: replica})
		}
	}
	return p
}

// Only leaves out all replicas but one.
func (p *Player) Only(role string, replica int) {
	p.cursors = slices.DeleteFunc(p.cursors, func(c *cursor) bool { return c.role != role || c.replica != replica })
}

// Refresh makes what has been written so far playable, and reports whether any of it is new.
func (p *Player) Refresh() (bool, error) {
	p.due = p.due[:0]
	for _, c := range p.cursors {
		if err := c.refresh(); err != nil {
			return false, err
		}
		if err := p.enqueue(c); err != nil {
			return false, err
		}
	}
	return len(p.due) > 0, nil
}

func (p *Player) enqueue(c *cursor) error {
	if more, err := c.fill(); !more {
		return err
	}
	at, _ := slices.BinarySearchFunc(p.due, c, func(a, b *cursor) int { return cmp.Compare(a.head().Time, b.head().Time) })
	p.due = slices.Insert(p.due, at, c)
	return nil
}

// PlayAll plays all that Refresh found.
func (p *Player) PlayAll() error { return p.Play(time.Unix(0, math.MaxInt64)) }

// Play plays what Refresh found, up to the given time.
func (p *Player) Play(until time.Time) error {
	for len(p.due) > 0 && p.due[0].head().Time <= until.UnixNano() {
		c := p.due[0]
		p.due = slices.Delete(p.due, 0, 1)
		e := c.pop()
		if err := stored.Check(c.path, int(e.Version), indexVersion); err != nil {
			return err
		}
		source := Source{Role: c.role, Replica: c.replica, Rank: int(e.Rank), Attempt: int(e.Attempt)}
		if int(e.Stream) < len(streams) { // a later release may have more
			source.Stream = streams[e.Stream]
		}
		if source.Stream != "" && p.wanted(source) {
			if err := p.play(source, e.End, e.Closed); err != nil {
				return err
			}
		}
		if err := p.enqueue(c); err != nil {
			return err
		}
	}
	return nil
}

func (p *Player) play(source Source, end int64, closed bool) (err error) {
	s := p.files[source]
	if s == nil {
		s = &playing{}
		p.files[source] = s
	}
	if s.file == nil {
		if s.file, err = os.Open(source.path(p.root)); err != nil {
			return fmt.Errorf("read a log: %w", err)
		}
	}
	release := end
	if p.wholeLines && !closed {
		release = p.lastBreak(s, end)
	}
	s.scanned = end
	for s.played < release {
		data := p.buffer[:min(release-s.played, chunkSize)]
		n, err := s.file.ReadAt(data, s.played)
		if n == 0 && errors.Is(err, io.EOF) {
			break // the machine crashed with the index ahead of the log
		} else if n == 0 {
			return fmt.Errorf("read a log: %w", err)
		}
		if cut := bytes.LastIndexByte(data[:n], '\n'); cut >= 0 && s.played+int64(n) < release {
			n = cut + 1
		}
		s.played += int64(n)
		if err := p.emit(Chunk{source, data[:n]}); err != nil {
			return err
		}
	}
	if closed {
		s.file, err = nil, s.file.Close()
	}
	return err
}

// lastBreak returns how far s can be played without leaving a line unfinished.
func (p *Player) lastBreak(s *playing, end int64) int64 {
	start := max(s.scanned, end-chunkSize)
	if start >= end {
		return s.played
	}
	n, _ := s.file.ReadAt(p.buffer[:end-start], start) // playing it reports any error
	last := bytes.LastIndexAny(p.buffer[:n], "\r\n")
	switch {
	case last < 0:
		return s.played
	case p.buffer[last] == '\r':
		return end
	}
	return start + int64(last) + 1
}

// Finish plays the unfinished lines that were held back.
func (p *Player) Finish() error {
	for source, s := range p.files {
		if s.file != nil {
			if err := p.play(source, s.scanned, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close releases the player's files.
func (p *Player) Close() {
	for _, s := range p.files {
		_ = s.file.Close() // only read, and perhaps nil
	}
	for _, c := range p.cursors {
		_ = c.file.Close()
	}
}

// A cursor reads one replica's index.
type cursor struct {
	path, role   string
	replica      int
	file         *os.File
	offset, size int64
	entries      []byte
}

func (c *cursor) refresh() (err error) {
	if c.file == nil {
		if c.file, err = os.Open(c.path); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	info, err := c.file.Stat()
	if err == nil {
		c.size = info.Size() - info.Size()%entrySize
	}
	return err
}

// fill reports whether there is a head entry.
func (c *cursor) fill() (bool, error) {
	const batch = 128 * entrySize
	if len(c.entries) == 0 && c.offset < c.size {
		entries := make([]byte, min(c.size-c.offset, batch))
		if _, err := c.file.ReadAt(entries, c.offset); err != nil {
			return false, err
		}
		c.entries, c.offset = entries, c.offset+int64(len(entries))
	}
	return len(c.entries) > 0, nil
}

func (c *cursor) head() entry { return decodeEntry(c.entries[:entrySize]) }

func (c *cursor) pop() entry {
	e := c.head()
	c.entries = c.entries[entrySize:]
	return e
}
