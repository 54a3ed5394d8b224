// Package spreadsheet keeps users' text from being taken for a formula.
package spreadsheet

import "strings"

const starters = "=+-@\t\r"

// Inert puts an apostrophe before text that would be.
func Inert(text string) string {
	if text != "" && strings.IndexByte(starters, text[0]) >= 0 {
		return "'" + text
	}
	return text
}

// Undo removes what Inert has added.
func Undo(cell string) string {
	if len(cell) > 1 && Inert(cell[1:]) == cell {
		return cell[1:]
	}
	return cell
}
