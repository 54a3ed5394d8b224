package logs

import (
	"math"
	"strings"
	"time"
)

// tailBytes is enough for the end of any traceback, even one with native frames after it.
const tailBytes = 16 << 10

// A Tail is the end of one stream.
type Tail struct {
	Path string
	// Lines are as a terminal would leave them: of a progress bar, only its last state.
	Lines []string
	// Written is when the stream last grew.
	Written time.Time
}

// Tails returns the ends of all that the process has written so far.
func (c *Capture) Tails() (stdout, stderr Tail) { return c.out.tail(), c.err.tail() }

func (s *stream) tail() Tail {
	s.flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	return Tail{Path: s.log.path, Lines: LastLines(s.log.path), Written: s.written}
}

// LastLines returns the end of a file, as in a Tail, or nil if it cannot be read.
func LastLines(path string) (lines []string) {
	r := File{Path: path}.open(math.MaxInt64)
	defer r.close()
	for line := range strings.Lines(string(r.between(r.size-tailBytes, r.size))) { // a short tail will do
		line = strings.TrimRight(line, " \r\n")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}
