package reports

import (
	"encoding/binary"
	"fmt"
	"os"
	"sort"
	"time"
)

const (
	// blockSize is about how much of one process's rows is written and read at once.
	blockSize = 32 << 10
	// mostPending bounds the rows that wait for their blocks to fill, however many processes report.
	mostPending = 4 << 20
)

// A spool keeps rows in a temporary file that has no name. With no room for that, it keeps them in memory.
type spool struct {
	runs map[Process]*run
	// arrived counts the rows, and decoded those that have been read back.
	arrived, decoded int
	// filling holds the runs that may have pending bytes.
	filling map[*run]bool
	pending int

	file *os.File
	size int64
	// err is the first failure to read back. The rows that it lost are blank.
	err error
}

// A run is one process's rows.
type run struct {
	Process
	count  int
	blocks []block
	// open says that the last block takes more rows.
	open bool
}

// A block holds a run's rows from first on, in data or else in the file.
type block struct {
	first, size int
	offset      int64
	data        []byte
}

// A spooled row knows its place in the order of arrival.
type spooled struct {
	Row
	arrival int
}

func (s *spool) add(row Row) {
	if s.runs == nil {
		s.runs, s.filling = map[Process]*run{}, map[*run]bool{}
	}
	p := Process{row.Role, row.Attempt, row.Rank}
	r := s.runs[p]
	if r == nil {
		r = &run{Process: p}
		s.runs[p] = r
	}
	if !r.open {
		r.blocks, r.open, s.filling[r] = append(r.blocks, block{first: r.count}), true, true
	}
	b := &r.blocks[len(r.blocks)-1]
	_, zone := row.Time.Zone()
	for _, n := range [...]int64{int64(s.arrived), row.Time.Unix(), int64(row.Time.Nanosecond()), int64(zone), int64(len(row.Metrics)), int64(len(row.Checkpoint))} {
		b.data = binary.AppendVarint(b.data, n)
	}
	b.data = append(append(b.data, row.Metrics...), row.Checkpoint...)
	s.pending, b.size = s.pending+len(b.data)-b.size, len(b.data)
	s.arrived++
	if r.count++; b.size >= blockSize {
		s.seal(r)
	}
	if s.pending > mostPending {
		for r := range s.filling {
			s.seal(r)
		}
	}
}

// seal moves a run's last block to the file.
func (s *spool) seal(r *run) {
	b := &r.blocks[len(r.blocks)-1]
	r.open, s.pending = false, s.pending-b.size
	delete(s.filling, r)
	if s.file == nil {
		file, err := os.CreateTemp("", "corral-rows")
		if err != nil {
			return
		}
		s.file, _ = file, os.Remove(file.Name())
	}
	if _, err := s.file.WriteAt(b.data, s.size); err == nil {
		b.data, b.offset, s.size = nil, s.size, s.size+int64(b.size)
	}
}

// A window reads rows, and holds the last block that it needed.
type window struct {
	spool *spool
	run   *run
	first int
	rows  []spooled
}

// at returns a run's row with that index.
func (w *window) at(r *run, index int) spooled {
	if r != w.run || index < w.first || index >= w.first+len(w.rows) {
		next, end := sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].first > index }), r.count
		if next < len(r.blocks) {
			end = r.blocks[next].first
		}
		b := r.blocks[next-1]
		w.run, w.first, w.rows = r, b.first, append(w.rows[:0], make([]spooled, end-b.first)...)
		w.spool.load(r.Process, b, w.rows)
	}
	return w.rows[index-w.first]
}

func (s *spool) load(p Process, b block, rows []spooled) {
	data := b.data
	if data == nil {
		data = make([]byte, b.size)
		if _, err := s.file.ReadAt(data, b.offset); err != nil {
			s.err = fmt.Errorf("read rows back from a temporary file: %w", err)
			return
		}
	}
	next := func() int {
		n, size := binary.Varint(data)
		data = data[size:]
		return int(n)
	}
	for i := range rows {
		arrival, seconds, nanoseconds, zone, metrics, checkpoint := next(), next(), next(), next(), next(), next()
		at := time.Unix(int64(seconds), int64(nanoseconds)).UTC()
		if zone != 0 {
			at = at.In(time.FixedZone("", zone))
		}
		rows[i] = spooled{Row{p.Role, p.Rank, p.Attempt, at, data[:metrics:metrics], string(data[metrics : metrics+checkpoint])}, arrival}
		data = data[metrics+checkpoint:]
	}
	s.decoded += len(rows)
}
