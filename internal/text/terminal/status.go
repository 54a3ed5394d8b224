package terminal

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

const eraseLine = "\r\x1b[K"

// A Status keeps a line at the foot of a terminal, below all that is written through it. It is safe for concurrent use.
type Status struct {
	out io.Writer
	// columns is nil if out is no terminal.
	columns func() int

	mu    sync.Mutex
	shown string
	// open says that what was last written did not end its line.
	open bool
}

// NewStatus takes a writer for a terminal if it is one's file, or has a method Columns that does not return zero.
func NewStatus(out io.Writer) *Status {
	s := &Status{out: out}
	if relayed, is := out.(interface{ Columns() int }); is && relayed.Columns() > 0 {
		s.columns = relayed.Columns
	} else if file, is := out.(*os.File); is && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.columns = func() int {
			width, _, _ := term.GetSize(int(file.Fd()))
			return cmp.Or(max(width, 0), 80)
		}
	}
	return s
}

// OnTerminal reports whether Show shows anything.
func (s *Status) OnTerminal() bool { return s.columns != nil }

// Show replaces the line, and cuts it to fit. Empty text removes it.
func (s *Status) Show(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.columns == nil || s.open {
		return
	}
	if line := ansi.Truncate(Printable(text), s.columns()-1, ""); line != s.shown {
		s.shown = line
		fmt.Fprint(s.out, eraseLine, s.shown)
	}
}

// Write puts text above the line, which is back at the next Show.
func (s *Status) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown != "" {
		s.shown = ""
		fmt.Fprint(s.out, eraseLine)
	}
	if len(text) > 0 {
		s.open = text[len(text)-1] != '\n'
	}
	return s.out.Write(text)
}

// Say writes one of Corral's own sentences.
func (s *Status) Say(text string) { fmt.Fprint(s, Line(text)) }

// Bar draws a share from 0 to 1, with a space after it. A negative one has none.
func Bar(share float64) string {
	const width = 16
	if share < 0 {
		return ""
	}
	filled := int(min(share, 1) * width)
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled) + " "
}
