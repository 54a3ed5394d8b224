package table

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// dropSummaries leaves out a spreadsheet's closing rows, whose sum would pass for the best score.
func (s *sheet) dropSummaries() {
	for len(s.records) > 1 {
		last := s.records[len(s.records)-1]
		label := gjson.Parse(last.cell(0)).Str
		switch strings.ToLower(strings.TrimRight(label, ": ")) {
		case "total", "totals", "grand total":
		case "sum", "mean", "average":
			if !isNumber(s.records[0].cell(0)) { // in a column of words it may be a value, such as a kind of pooling
				return
			}
		default:
			return
		}
		hasSameLabel := func(r record) bool { return r.cell(0) == last.cell(0) }
		if s.exported || slices.ContainsFunc(s.records[:len(s.records)-1], hasSameLabel) {
			return
		}
		s.notes = append(s.notes, fmt.Sprintf("%s:%d: the row %q is taken for a summary, and left out", s.path,
			last.line, label))
		s.records = s.records[:len(s.records)-1]
	}
}

// noteStrayText warns of the first text among a parameter's numbers that looks like a damaged number, and not like a
// word such as "auto".
func (s *sheet) noteStrayText(name string, place int) {
	numbers, stray := 0, -1
	for i, r := range s.records {
		cell := r.cell(place)
		hasDigits := strings.HasPrefix(cell, `"`) && strings.ContainsFunc(cell, unicode.IsDigit)
		if isNumber(cell) {
			numbers++
		} else if stray < 0 && (hasDigits || strings.HasPrefix(cell, `"#`)) {
			stray = i
		}
	}
	if stray >= 0 && 2*numbers >= len(s.records) {
		r := s.records[stray]
		s.notes = append(s.notes, fmt.Sprintf("%s:%d: parameter %q is mostly numbers, and %.40s is taken as text",
			s.path, r.line, name, r.cell(place)))
	}
}

func isNumber(cell string) bool {
	return cell != "" && (cell[0] == '-' || '0' <= cell[0] && cell[0] <= '9')
}
