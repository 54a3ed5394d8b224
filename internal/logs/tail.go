package logs

import (
	"strings"
	"time"
)

// tailBytes holds the end of any traceback, even one with native frames after it.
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
	data := make([]byte, min(s.entry.End, tailBytes))
	n, _ := s.file.ReadAt(data, s.entry.End-int64(len(data))) // a short tail will do
	tail := Tail{Path: s.file.Name(), Written: s.written}
	for line := range strings.Lines(string(data[:n])) {
		line = strings.TrimRight(line, " \r\n")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
			tail.Lines = append(tail.Lines, line)
		}
	}
	return tail
}
