// Package terminal prints users' text safely, and keeps a status line.
package terminal

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// styling matches the codes for colours, and those with which progress bars redraw.
var styling = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*[mABK]") })

// Printable makes users' text safe for one line of a terminal. It removes colour codes and escapes other control
// characters.
func Printable(text string) string {
	if strings.Contains(text, "\x1b[") {
		text = styling().ReplaceAllString(text, "")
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

// Line formats a message from Corral as one line for stderr.
func Line(text string) string {
	return "corral: " + Printable(strings.ReplaceAll(text, "\n", " ")) + "\n"
}
