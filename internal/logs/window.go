package logs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/terminal"
)

// WindowBytes bounds a Window, and so a line of one.
const WindowBytes = 32 << 10

// A Line is as a terminal would leave it, with no control character.
type Line struct {
	Offset int64  `json:"offset"`
	Text   string `json:"text"`
}

// A Window is a part of a file. The next begins at End, with any last line that is still unfinished.
type Window struct {
	Start int64  `json:"start"`
	End   int64  `json:"end"`
	Size  int64  `json:"size"`
	Lines []Line `json:"lines"`
}

// After returns the lines from an offset on.
func (f File) After(offset int64) (Window, error) {
	data, size, err := f.read(func(size int64) (int64, int64) { return min(offset, size), WindowBytes })
	w := windowOf(data, min(offset, size), size)
	if whole := bytes.LastIndexByte(data, '\n') + 1; whole > 0 || len(data) < WindowBytes {
		if w.End = w.Start + int64(whole); w.End < size && w.Start+int64(len(data)) < size && whole < len(data) {
			w.Lines = w.Lines[:len(w.Lines)-1]
		}
	}
	return w, err
}

// Before returns the lines up to an offset, which may be past the end.
func (f File) Before(offset int64) (Window, error) {
	var start int64
	data, size, err := f.read(func(size int64) (int64, int64) {
		start = max(min(offset, size)-WindowBytes, 0)
		return start, min(offset, size) - start
	})
	if cut := bytes.IndexByte(data, '\n') + 1; start > 0 && cut < len(data) {
		data, start = data[cut:], start+int64(cut)
	}
	w := windowOf(data, start, size)
	if w.End == size {
		w.End = start + int64(bytes.LastIndexByte(data, '\n')+1)
	}
	return w, err
}

func (f File) read(part func(size int64) (offset, length int64)) (data []byte, size int64, err error) {
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	offset, length := part(size)
	data = make([]byte, min(length, size-offset))
	n, err := file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], size, err
}

func windowOf(data []byte, start, size int64) Window {
	w := Window{Start: start, End: start, Size: size, Lines: []Line{}}
	for line := range bytes.Lines(data) {
		w.Lines, w.End = append(w.Lines, Line{w.End, shown(line)}), w.End+int64(len(line))
	}
	return w
}

func shown(line []byte) string {
	line = bytes.TrimRight(line, " \r\n")
	return terminal.Printable(strings.ReplaceAll(string(line[bytes.LastIndexByte(line, '\r')+1:]), "\t", "    "))
}

// findBytes is how much one call of Find reads.
const findBytes = 256 << 10

// A Finder looks for text, which must be shorter than a window. Text in lower case also matches ASCII's capitals.
type Finder struct {
	Text           string
	buffer, folded []byte
}

// Find returns up to most matching lines of a part of f, cut down to about the match, and where to go on, or -1 at the end.
func (s *Finder) Find(f File, offset int64, most int) (found []Line, next int64, err error) {
	const context = 300
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if s.buffer == nil {
		s.buffer, s.folded = make([]byte, findBytes), make([]byte, findBytes)
	}
	n, err := file.ReadAt(s.buffer, offset)
	data := s.buffer[:n]
	switch whole := bytes.LastIndexByte(data, '\n') + 1; {
	case errors.Is(err, io.EOF):
		next = -1
	case err != nil:
		return nil, 0, err
	case whole > 0:
		data, next = data[:whole], offset+int64(whole)
	default:
		next = offset + int64(n-len(s.Text)+1)
	}
	text := data
	if s.Text == strings.ToLower(s.Text) {
		text = lower(s.folded, data)
	}
	for done, wanted := 0, []byte(s.Text); ; {
		at := bytes.Index(text[done:], wanted)
		if at < 0 {
			return found, next, nil
		} else if len(found) == most {
			return found, offset + int64(done), nil
		}
		at += done
		start, end := max(bytes.LastIndexAny(data[:at], "\r\n")+1, at-context), at+len(wanted)
		for limit := min(end+context, len(data)); end < limit && data[end] != '\n' && data[end] != '\r'; {
			end++
		}
		for start < at && !utf8.RuneStart(data[start]) {
			start++
		}
		found = append(found, Line{offset + int64(start), shown(data[start:end])})
		if rest := bytes.IndexByte(data[at:], '\n'); rest >= 0 {
			done = at + rest + 1
		} else {
			done = len(data)
		}
	}
}

// lower copies data with ASCII's capitals in lower case, so that every byte keeps its place.
func lower(into, data []byte) []byte {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for i := 0; i < len(data); i += 8 { // both buffers are of whole words
		word := binary.LittleEndian.Uint64(data[i : i+8])
		low := word &^ tops
		capitals := (low + (0x80-'A')*ones) &^ (low + (0x80-'Z'-1)*ones) &^ word & tops
		binary.LittleEndian.PutUint64(into[i:i+8], word|capitals>>2)
	}
	return into[:len(data)]
}
