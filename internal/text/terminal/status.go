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

// A Status keeps a status line at the bottom of a terminal, below all the text that is written through it. It is safe
// for concurrent use.
type Status struct {
	out io.Writer
	// columns returns the terminal's width. It is nil if out is not a terminal.
	columns func() int

	mu    sync.Mutex
	shown string
	// midLine says that the last write did not end its line.
	midLine bool
}

// NewStatus treats out as a terminal if it is a terminal's file, or has a Columns method that returns more than zero.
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
	if s.columns == nil || s.midLine {
		return
	}
	if line := ansi.Truncate(Printable(text), s.columns()-1, ""); line != s.shown {
		s.shown = line
		fmt.Fprint(s.out, eraseLine, s.shown)
	}
}

// Write erases the status line and writes text. The next Show draws the line again.
func (s *Status) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown != "" {
		s.shown = ""
		fmt.Fprint(s.out, eraseLine)
	}
	if len(text) > 0 {
		s.midLine = text[len(text)-1] != '\n'
	}
	return s.out.Write(text)
}

// Say writes a message from Corral.
func (s *Status) Say(text string) { fmt.Fprint(s, Line(text)) }

// Bar draws a progress bar for a share from 0 to 1, followed by a space. It returns "" for a negative share.
func Bar(share float64) string {
	const width = 16
	if share < 0 {
		return ""
	}
	filled := int(min(share, 1) * width)
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled) + " "
}
