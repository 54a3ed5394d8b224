package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/text/terminal"
)

func (s *sheet) printTable(w io.Writer) error {
	var text []byte
	out, widths := bufio.NewWriter(w), shown(s, slices.Clone(s.widths))
	err := s.print(func(line []string) error {
		text = appendColumns(text[:0], line, widths)
		_, err := out.Write(text)
		return err
	})
	return cmp.Or(err, out.Flush())
}

// printTable writes rows in columns.
func (c *cli) printTable(rows [][]string) error {
	var widths []int
	for _, row := range rows {
		for i := range row {
			row[i] = terminal.Printable(row[i])
		}
		widths = widen(widths, row)
	}
	for _, row := range rows {
		if _, err := c.stdout.Write(appendColumns(nil, row, widths)); err != nil {
			return err
		}
	}
	return nil
}

// widen makes the widths of columns fit a row.
func widen(widths []int, row []string) []int {
	widths = append(widths, make([]int, max(0, len(row)-len(widths)))...)
	for i, cell := range row {
		widths[i] = max(widths[i], utf8.RuneCountInString(cell))
	}
	return widths
}

// appendColumns appends a row as a line of a table.
func appendColumns(text []byte, row []string, widths []int) []byte {
	const gap = 2
	for i, cell := range row {
		text = append(text, cell...)
		for range widths[i] + gap - utf8.RuneCountInString(cell) {
			text = append(text, ' ')
		}
	}
	return append(bytes.TrimRight(text, " "), '\n')
}
