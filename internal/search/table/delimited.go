package table

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/spreadsheet"
)

// maxTitles is how many lines may come before the header.
const maxTitles = 10

// readDelimited reads cells that are separated by commas, tabs or semicolons.
func (s *sheet) readDelimited(text string, expected []string) error {
	delimiter, titles := findHeader(text, expected)
	reader := newReader(strings.SplitN(text, "\n", titles+1)[titles], delimiter)
	var header []int
	padded := map[int]bool{}
	for {
		cells, err := reader.Read()
		if syntax, is := errors.AsType[*csv.ParseError](err); is {
			return fmt.Errorf("%s:%d: %w; put a cell that has quotes in quotes, and double its own", s.path,
				titles+syntax.StartLine, syntax.Err)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		line, _ := reader.FieldPos(0)
		r := record{line: titles + line}
		lacksCells := len(cells) < len(header) && slices.Max(header[len(cells):]) >= 0
		switch {
		case isBlank(cells):
		case header == nil:
			header, err = s.readHeader(cells)
			if err != nil {
				return fmt.Errorf("%s:%d: %w", s.path, r.line, err)
			}
		case lacksCells || !isBlank(cells[min(len(cells), len(header)):]):
			return fmt.Errorf("%s:%d: this row has %d cells, and the header %d", s.path, r.line, len(cells),
				len(header))
		default:
			for i, cell := range cells[:min(len(cells), len(header))] {
				if header[i] >= 0 {
					r.set(header[i], strings.TrimSpace(cell))
					padded[header[i]] = padded[header[i]] || isPadded(r.cell(header[i]))
				}
			}
			if err := s.take(r); err != nil {
				return err
			}
		}
	}
	if delimiter != ',' {
		s.ambiguities = s.ambiguousCommas()
	}
	for _, r := range s.records {
		for place, cell := range r.cells {
			if padded[place] && cell != "" {
				r.cells[place] = space.Quote(cell)
			} else {
				r.cells[place] = cellOf(cell, delimiter != ',')
			}
		}
	}
	return nil
}

func isBlank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func newReader(text string, delimiter rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	reader.LazyQuotes = delimiter == '\t' // which seldom quotes its cells
	return reader
}

// findHeader returns the delimiter and the line that give the most of the expected names, and then the most cells.
func findHeader(text string, expected []string) (delimiter rune, titles int) {
	delimiter, highest := ',', 0
	lines := strings.SplitN(text, "\n", maxTitles+2)
	for i, line := range lines[:min(len(lines), maxTitles+1)] {
		for _, candidate := range ",\t;" {
			cells, _ := newReader(line, candidate).Read()
			score := 0
			for _, cell := range cells {
				cell = strings.TrimSpace(cell)
				isExpected := slices.ContainsFunc(expected, func(name string) bool {
					return strings.EqualFold(name, cell)
				})
				if isExpected || expected == nil && slices.Contains(ownColumns, cell) {
					score += maxColumns
				} else if cell != "" && strings.HasPrefix(cellOf(cell, true), `"`) {
					score++
				}
			}
			if score > highest {
				delimiter, titles, highest = candidate, i, score
			}
		}
	}
	return delimiter, titles
}

// readHeader returns each cell's column, or -1 for one with no name.
func (s *sheet) readHeader(cells []string) (places []int, err error) {
	if len(cells) > maxColumns {
		return nil, fmt.Errorf("it has over %d columns", maxColumns)
	}
	for _, cell := range cells {
		name, place := spreadsheet.Undo(strings.TrimSpace(cell)), -1
		if _, taken := s.places[name]; taken {
			return nil, fmt.Errorf("two columns are called %q; rename one", name)
		}
		if name != "" {
			place = s.column(name)
		}
		places = append(places, place)
	}
	return places, nil
}

// ambiguousCommas finds the columns in which a comma could be either a thousands separator or a decimal mark.
func (s *sheet) ambiguousCommas() map[int]error {
	ambiguities := map[int]error{}
	withComma, withPoint := regexp.MustCompile(`^-?\d+,\d+$`), regexp.MustCompile(`^-?\d+\.\d+$`)
	grouped := regexp.MustCompile(`^-?[1-9]\d{0,2},\d{3}$`)
	for place, name := range s.columns {
		first := slices.IndexFunc(s.records, func(r record) bool {
			return strings.Contains(r.cell(place), ",") && withComma.MatchString(r.cell(place))
		})
		if first < 0 {
			continue
		}
		fraction := slices.ContainsFunc(s.records, func(r record) bool {
			return withComma.MatchString(r.cell(place)) && !grouped.MatchString(r.cell(place))
		})
		hasPoint := func(r record) bool { return withPoint.MatchString(r.cell(place)) }
		if !fraction || slices.ContainsFunc(s.records, hasPoint) {
			r := s.records[first]
			ambiguities[place] = fmt.Errorf("%s:%d: the comma in %s, of column %q, may mark a fraction or thousands; "+
				"save the numbers with a decimal point and no other mark", s.path, r.line, r.cell(place), name)
		}
	}
	return ambiguities
}

// isPadded reports whether a cell is digits with a leading zero, such as 0120. Such a cell makes its column text.
func isPadded(cell string) bool {
	return len(cell) > 1 && cell[0] == '0' && strings.Trim(cell, "0123456789") == ""
}

// cellOf returns the JSON that a cell stands for.
func cellOf(cell string, decimalComma bool) string {
	number := strings.ReplaceAll(cell, "\u2212", "-") // the minus sign of typeset tables
	if decimalComma {
		number = strings.Replace(number, ",", ".", 1)
	}
	value, err := strconv.ParseFloat(number, 64)
	switch lower := strings.ToLower(cell); {
	case cell == "":
		return ""
	case lower == "true" || lower == "false":
		return lower
	case json.Valid([]byte(cell)):
		return cell
	case err != nil || strings.Trim(number, "0123456789.eE+-") != "":
		return space.Quote(spreadsheet.Undo(cell))
	case json.Valid([]byte(number)):
		return number
	}
	return strconv.FormatFloat(value, 'g', -1, 64)
}

// Cell returns a cell for a JSON value, which a spreadsheet will not run and Load reads as that value.
func Cell(value string) string {
	var text string
	if !strings.HasPrefix(value, `"`) || json.Unmarshal([]byte(value), &text) != nil {
		return value
	}
	cell := spreadsheet.Inert(text)
	isPlain := cell == strings.TrimSpace(cell) && !isPadded(cell) && !strings.Contains(cell, "\r")
	if isPlain && cellOf(cell, true) == space.Quote(text) {
		return cell
	}
	return value
}
