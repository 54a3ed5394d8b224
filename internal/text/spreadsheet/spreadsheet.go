// Package spreadsheet keeps users' text from being taken for a formula.
package spreadsheet

import "strings"

const formulaStarts = "=+-@\t\r"

// Inert puts an apostrophe before text that a spreadsheet would run as a formula.
func Inert(text string) string {
	if text != "" && strings.IndexByte(formulaStarts, text[0]) >= 0 {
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
