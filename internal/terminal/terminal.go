// Package terminal keeps users' text from acting on the terminal that shows it.
package terminal

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Printable makes users' text safe for one line of a terminal. Colour codes go,
// and other control characters are spelled out.
func Printable(text string) string {
	if strings.Contains(text, "\x1b[") {
		text = regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(text, "")
	}
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// Line returns one of Corral's own sentences as a line for stderr.
func Line(text string) string {
	return "corral: " + Printable(strings.ReplaceAll(text, "\n", " ")) + "\n"
}
