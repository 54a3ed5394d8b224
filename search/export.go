package search

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/search/table"
	"github.com/corral-ml/corral/internal/spreadsheet"
)

// A sheet gathers named cells, and their names in the order in which they first came.
type sheet struct {
	names []string
	seen  map[string]bool
	rows  []map[string]string
}

func (s *sheet) add(fields []reports.Field) {
	row := map[string]string{}
	for _, field := range fields {
		if row[field.Name] = table.Cell(string(field.Value)); !s.seen[field.Name] {
			s.seen[field.Name], s.names = true, append(s.names, field.Name)
		}
	}
	s.rows = append(s.rows, row)
}

func (s *sheet) cells(row int) (cells []string) {
	for _, name := range s.names {
		cells = append(cells, s.rows[row][name])
	}
	return cells
}

// WriteCSV writes a row for each trial, as a Table reads them. Its score is the first metric's. No cell is one that a spreadsheet would run.
func (e *Experiment) WriteCSV(w io.Writer) error {
	params, metrics := sheet{seen: map[string]bool{}}, sheet{seen: map[string]bool{}}
	for _, m := range e.Trials {
		var fields []reports.Field
		for name, value := range gjson.Parse(string(m.Params)).ForEach {
			fields = append(fields, reports.Field{Name: name.Str, Value: []byte(value.Raw)})
		}
		params.add(fields)
		metrics.add(e.metricsOf(m))
	}
	out, header := csv.NewWriter(w), table.Header(params.names, metrics.names)
	for i, name := range header {
		header[i] = spreadsheet.Inert(name)
	}
	_ = out.Write(header) // Error has the first failure
	for i, m := range e.Trials {
		var score, curve, cause string
		if m.Scores != nil {
			score = number(m.Scores[0])
		}
		if len(m.Curve) > 0 {
			text, _ := json.Marshal(m.curve()) // they are finite, or null
			curve = string(text)
		}
		if m.Cause != nil {
			cause = table.Cell(space.Quote(m.Cause.Message))
		}
		_ = out.Write(slices.Concat([]string{strconv.Itoa(m.ID), string(m.State)}, params.cells(i), []string{score}, metrics.cells(i), []string{number(m.view().Duration), curve, cause}))
	}
	out.Flush()
	return out.Error()
}

func number(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }

// metricsOf returns what a trial's result had beside the columns of its own.
func (e *Experiment) metricsOf(m Model) (fields []reports.Field) {
	if m.Metrics == nil && (len(m.Scores) > 1 || len(e.Metrics) > 0) {
		names := append(slices.Clone(e.Metrics), make([]string, len(m.Scores))...)
		for i, score := range m.Scores {
			fields = append(fields, reports.Field{Name: cmp.Or(names[i], "score"+strconv.Itoa(i+1)), Value: []byte(number(score))})
		}
	}
	return slices.DeleteFunc(append(fields, reports.Fields(m.Metrics)...), func(f reports.Field) bool {
		return f.Name == "curve" && e.Engine == "benchmark" || f.Name == "score" && len(m.Scores) > 0 && len(e.Metrics) > 0 && e.Metrics[0] == "score"
	})
}
