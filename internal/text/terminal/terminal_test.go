package terminal

import (
	"fmt"
	"strings"
	"testing"
)

func TestNoControlCharacterReachesTheTerminal(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[1;31mred\x1b[0m é": "red é",
		"\x1b]0;title\a":         `\x1b]0;title\a`,
		"\x1b[2J":                `\x1b[2J`,
		"a\u202eb\r\n":           `a\u202eb\r\n`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

type narrowTerminal struct{ strings.Builder }

func (*narrowTerminal) Columns() int { return 6 }

func TestTheStatusLineFitsAndStaysBelowOtherOutput(t *testing.T) {
	var screen narrowTerminal
	status := NewStatus(&screen)
	status.Show("abcdefgh")
	status.Show("abcdeXYZ") // what fits has not changed
	status.Show("日本語です")
	fmt.Fprint(status, "unfinished")
	status.Show("hidden")
	fmt.Fprintln(status)
	status.Show("back")
	const want = "<abcde<日本<unfinished\n<back"
	if got := strings.ReplaceAll(screen.String(), eraseLine, "<"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPipeGetsNoStatusLine(t *testing.T) {
	var pipe strings.Builder
	status := NewStatus(&pipe)
	status.Show("working")
	status.Say("two\nlines")
	if pipe.String() != "corral: two lines\n" || status.OnTerminal() {
		t.Errorf("got %q", pipe.String())
	}
}
