package logs

import (
	"bytes"
	"fmt"
	"io"
	"regexp"

	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// A Printer writes chunks for people and pipes. With no Prefix and no Match it
// passes every byte through unchanged.
type Printer struct {
	Stdout, Stderr io.Writer
	// Prefix returns what goes before each of a source's lines.
	Prefix func(Source) string
	// Match keeps only the lines that it matches.
	Match *regexp.Regexp

	last     Source
	midLine  bool // the last chunk left its line unfinished
	shown    bool // some of that line has been written
	prefixed bool // the prefix has been written since the last line end or carriage return
	skipping bool // the line did not match
	scratch  []byte
	// ended holds the sources whose unfinished line EndLine has ended. Their own line end is then skipped.
	ended map[Source]bool
}

// Prefixes returns a Printer.Prefix that tells app's processes apart in few words.
func Prefixes(app spec.App) func(Source) string {
	ranked := map[string]bool{}
	for _, role := range app.Roles {
		ranked[role.Name] = role.Procs > 0
	}
	kind := workload.Of(app)
	return func(s Source) string {
		switch {
		case s.Rank < 0:
			return fmt.Sprintf("[%s/%d %s] ", s.Role, s.Replica, s.Process())
		case kind.OnDemand:
			return fmt.Sprintf("[%s %d] ", kind.Process, s.Rank)
		case !ranked[s.Role]:
			return fmt.Sprintf("[%s/%d] ", s.Role, s.Replica)
		case len(ranked) > 1:
			return fmt.Sprintf("[%s rank %d] ", s.Role, s.Rank)
		}
		return fmt.Sprintf("[rank %d] ", s.Rank)
	}
}

// Print writes a chunk to the writer for its stream.
func (p *Printer) Print(chunk Chunk) error {
	if p.Prefix == nil && p.Match == nil {
		if chunk.Source.Stream == spec.Stderr {
			p.last, p.shown = chunk.Source, !bytes.HasSuffix(chunk.Data, []byte("\n"))
		}
		_, err := p.writer(chunk.Source).Write(chunk.Data)
		return err
	}
	if chunk.Source != p.last {
		if err := p.EndLine(); err != nil {
			return err
		}
	}
	p.last = chunk.Source
	if p.ended[p.last] {
		chunk.Data = bytes.TrimPrefix(chunk.Data, []byte("\n"))
		delete(p.ended, p.last)
	}
	prefix := ""
	if p.Prefix != nil {
		prefix = p.Prefix(chunk.Source)
	}
	out := p.scratch[:0]
	for line := range bytes.Lines(chunk.Data) {
		if p.Match != nil && (!p.midLine || p.skipping && bytes.ContainsRune(line, '\r')) {
			p.skipping = !p.Match.Match(bytes.TrimRight(line, "\r\n"))
		}
		p.midLine = line[len(line)-1] != '\n'
		if !p.skipping {
			out = p.appendLine(out, prefix, line)
		}
	}
	p.scratch = out
	_, err := p.writer(chunk.Source).Write(out)
	return err
}

// appendLine repeats the prefix wherever a carriage return redraws the line.
func (p *Printer) appendLine(out []byte, prefix string, line []byte) []byte {
	for len(line) > 0 {
		part := line
		if i := bytes.IndexByte(line, '\r'); i >= 0 {
			part = line[:i+1]
		}
		if !p.prefixed && part[0] != '\r' && (part[0] != '\n' || !p.shown) {
			out = append(out, prefix...)
		}
		out, line = append(out, part...), line[len(part):]
		end := part[len(part)-1]
		p.shown, p.prefixed = end != '\n', end != '\n' && end != '\r'
	}
	return out
}

// EndLine finishes an unfinished line, so that other text can follow. It leaves
// an unprefixed stdout alone.
func (p *Printer) EndLine() (err error) {
	if p.shown {
		_, err = io.WriteString(p.writer(p.last), "\n")
		if p.ended == nil {
			p.ended = map[Source]bool{}
		}
		p.ended[p.last] = true
	}
	p.midLine, p.shown, p.prefixed, p.skipping = false, false, false, false
	return err
}

func (p *Printer) writer(source Source) io.Writer {
	if source.Stream == spec.Stderr {
		return p.Stderr
	}
	return p.Stdout
}
