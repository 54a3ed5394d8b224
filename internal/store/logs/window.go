package logs

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/text/terminal"
)

// WindowBytes bounds the size of a Window, and so the length of its lines.
const WindowBytes = 32 << 10

// A Line is as a terminal would leave it, with no control character.
type Line struct {
	Offset int64  `json:"offset"`
	Text   string `json:"text"`
}

// A Window is a part of a file. The next one begins at End, so it repeats a last line that is still unfinished.
type Window struct {
	Start int64  `json:"start"`
	End   int64  `json:"end"`
	Size  int64  `json:"size"`
	Lines []Line `json:"lines"`
}

// longestBar bounds the search for the other end of a progress bar's line.
const longestBar = 16 << 20

// A spanReader reads one unbroken span of a stream. It keeps the first error, after which it reads nothing.
type spanReader struct {
	streamReader
	span piece
	// size is the length of the whole stream, and gap is the part that was dropped just before the span.
	size int64
	gap  piece
	err  error
}

// open returns a reader of the first span that ends at or after an offset, or else of the last.
func (f File) open(offset int64) *spanReader {
	r := &spanReader{streamReader: streamReader{path: f.Path}}
	var spans []piece
	spans, r.err = spansOf(f.Path)
	if r.err != nil {
		return r
	}
	r.size = spans[len(spans)-1].end
	for _, span := range spans {
		r.gap, r.span = piece{r.span.end, span.start}, span
		if span.end >= offset {
			break
		}
	}
	return r
}

func (r *spanReader) between(start, end int64) []byte {
	start, end = max(start, r.span.start), min(end, r.span.end)
	if r.err != nil || start >= end {
		return nil
	}
	data := make([]byte, end-start)
	n, err := r.ReadAt(data, start)
	r.err = err
	if errors.Is(err, io.EOF) {
		r.err = errors.New("that part of the log has just been dropped; try again")
	}
	return data[:n]
}

func isBar(line []byte) bool { return bytes.ContainsRune(bytes.TrimRight(line, "\r\n"), '\r') }

// After returns the lines from an offset on.
func (f File) After(offset int64) (Window, error) {
	r := f.open(max(offset, offset+1))
	defer r.close()
	offset = min(offset, r.size)
	if offset < r.span.start {
		return gapWindow(offset, r.span.start, r.size), nil
	}
	data := r.between(offset, offset+WindowBytes)
	w, lastEnd := windowOf(data, offset, r.size), bytes.LastIndexByte(data, '\n')+1
	switch {
	case w.End == r.size:
		w.End = offset + int64(lastEnd)
	case w.End == r.span.end:
	case lastEnd > 0:
		w = windowOf(data[:lastEnd], offset, r.size)
	case isBar(data):
		for cut := 0; cut == 0 && w.End < min(r.span.end, offset+longestBar) && r.err == nil; {
			data = r.between(w.End, w.End+WindowBytes)
			cut = bytes.IndexByte(data, '\n') + 1
			w.End += int64(cmp.Or(cut, len(data)))
		}
		w.Lines[0].Text = displayed(r.between(w.End-WindowBytes, w.End))
	}
	return w, r.err
}

// Before returns the lines up to an offset, which may be past the end. A progress bar takes up one line of the window,
// however often it was redrawn.
func (f File) Before(offset int64) (Window, error) {
	const maxBars = 20
	r := f.open(offset)
	defer r.close()
	end := min(offset, r.size)
	if r.gap.start < end && end <= r.gap.end {
		return gapWindow(r.gap.start, end, r.size), nil
	}
	w := Window{Start: end, End: end, Size: r.size, Lines: []Line{}}
	for bars, room := 0, int64(WindowBytes); w.Start > r.span.start && bars < maxBars && r.err == nil; bars++ {
		start := max(w.Start-room, r.span.start)
		data := r.between(start, w.Start)
		cut := cmp.Or(bytes.IndexByte(data, '\n')+1, len(data))
		head := data[:cut]
		if start == r.span.start || cut == len(data) && bars == 0 && !isBar(head) {
			head, cut = nil, 0
		}
		w.Start, room = start+int64(cut), room-int64(len(data)-cut)
		w.Lines = append(windowOf(data[cut:], w.Start, 0).Lines, w.Lines...)
		if !isBar(head) {
			break
		}
		w.Start = r.lineStart(start)
		w.Lines = slices.Insert(w.Lines, 0, Line{w.Start, displayed(head)})
	}
	if len(w.Lines) > 0 && end == r.size && string(r.between(end-1, end)) != "\n" {
		w.End = w.Lines[len(w.Lines)-1].Offset
	}
	return w, r.err
}

func (r *spanReader) lineStart(within int64) int64 {
	for limit := max(within-longestBar, r.span.start); within > limit; {
		start := max(within-WindowBytes, r.span.start)
		if cut := bytes.LastIndexByte(r.between(start, within), '\n'); cut >= 0 {
			return start + int64(cut) + 1
		}
		within = start
	}
	return within
}

func windowOf(data []byte, start, size int64) Window {
	w := Window{Start: start, End: start, Size: size, Lines: []Line{}}
	for line := range bytes.Lines(data) {
		w.Lines, w.End = append(w.Lines, Line{w.End, displayed(line)}), w.End+int64(len(line))
	}
	return w
}

// LinesOf splits a stream's bytes.
func LinesOf(data []byte) []Line { return windowOf(data, 0, 0).Lines }

func displayed(line []byte) string {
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

// Find searches one block of f, starting at offset. It returns at most limit matching lines, each cut to the text
// around the match, and the offset to continue from, or -1 at the end.
func (s *Finder) Find(f File, offset int64, limit int) (found []Line, next int64, err error) {
	const context = 300
	r := f.open(max(offset, offset+1))
	if r.err != nil {
		return nil, 0, r.err
	}
	defer r.close()
	offset = max(offset, r.span.start)
	if s.buffer == nil {
		s.buffer, s.folded = make([]byte, findBytes), make([]byte, findBytes)
	}
	n, err := r.ReadAt(s.buffer, offset)
	data := s.buffer[:n]
	switch lastEnd := bytes.LastIndexByte(data, '\n') + 1; {
	case errors.Is(err, io.EOF) && r.span.end < r.size:
		next = r.span.end
	case errors.Is(err, io.EOF):
		next = -1
	case err != nil:
		return nil, 0, err
	case lastEnd > 0:
		data, next = data[:lastEnd], offset+int64(lastEnd)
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
		}
		if len(found) == limit {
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
		found = append(found, Line{offset + int64(start), displayed(data[start:end])})
		if rest := bytes.IndexByte(data[at:], '\n'); rest >= 0 {
			done = at + rest + 1
		} else {
			done = len(data)
		}
	}
}

// lower copies data with ASCII capitals in lower case, eight bytes at a time. Unlike bytes.ToLower, it keeps every byte
// at its offset.
func lower(into, data []byte) []byte {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for i := 0; i < len(data); i += 8 { // both buffers' capacities are multiples of 8
		word := binary.LittleEndian.Uint64(data[i : i+8])
		low := word &^ tops
		capitals := (low + (0x80-'A')*ones) &^ (low + (0x80-'Z'-1)*ones) &^ word & tops
		binary.LittleEndian.PutUint64(into[i:i+8], word|capitals>>2)
	}
	return into[:len(data)]
}
