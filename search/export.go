package search

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/search/table"
	"github.com/corral-ml/corral/internal/text/spreadsheet"
	"github.com/corral-ml/corral/internal/training/reports"
)

// columns collects column names in the order in which they first appear.
type columns struct {
	names  []string
	places map[string]int
}

func (c *columns) note(fields []reports.Field) {
	for _, field := range fields {
		if _, known := c.places[field.Name]; !known {
			c.places[field.Name], c.names = len(c.names), append(c.names, field.Name)
		}
	}
}

func (c *columns) cells(fields []reports.Field) []string {
	cells := make([]string, len(c.names))
	for _, field := range fields {
		cells[c.places[field.Name]] = table.Cell(string(field.Value))
	}
	return cells
}

func (p Params) fields() (fields []reports.Field) {
	for name, value := range gjson.Parse(string(p)).ForEach {
		fields = append(fields, reports.Field{Name: name.Str, Value: []byte(value.Raw)})
	}
	return fields
}

// WriteCSV writes a row for each trial, in a form that Table reads. The score column has the first metric. Cells are
// escaped so that a spreadsheet runs none as a formula.
func (e *Experiment) WriteCSV(w io.Writer) error {
	params, metrics := columns{places: map[string]int{}}, columns{places: map[string]int{}}
	for _, m := range e.Trials {
		params.note(m.Params.fields())
		metrics.note(e.metricsOf(m))
	}
	out, header := csv.NewWriter(w), table.Header(params.names, metrics.names)
	for i, name := range header {
		header[i] = spreadsheet.Inert(name)
	}
	_ = out.Write(header) // Error has the first failure
	for _, m := range e.Trials {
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
		if m.Outdated && score != "" { // or a spreadsheet would rank it with the others
			m.State, score, cause = "outdated", "", "scored "+score+" under an earlier objective"
		}
		_ = out.Write(slices.Concat(
			[]string{strconv.Itoa(m.ID), string(m.State)}, params.cells(m.Params.fields()),
			[]string{score}, metrics.cells(e.metricsOf(m)),
			[]string{number(m.view().Duration), curve, cause},
		))
	}
	out.Flush()
	return out.Error()
}

func number(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }

// metricsOf returns the fields of a trial's result that have no fixed column.
func (e *Experiment) metricsOf(m Model) (fields []reports.Field) {
	if m.Metrics == nil && (len(m.Scores) > 1 || len(e.Metrics) > 0) {
		names := append(slices.Clone(e.Metrics), make([]string, len(m.Scores))...)
		for i, score := range m.Scores {
			fields = append(fields, reports.Field{
				Name: cmp.Or(names[i], "score"+strconv.Itoa(i+1)), Value: []byte(number(score)),
			})
		}
	}
	return slices.DeleteFunc(append(fields, reports.Fields(m.Metrics)...), func(f reports.Field) bool {
		isScore := f.Name == "score" && len(m.Scores) > 0 && len(e.Metrics) > 0 && e.Metrics[0] == "score"
		return isScore || f.Name == "curve" && e.Engine == "benchmark"
	})
}

// MarshalJSON gives what corral search show --json prints.
func (e *Experiment) MarshalJSON() ([]byte, error) {
	var data bytes.Buffer
	err := e.WriteJSON(&data)
	return data.Bytes(), err
}

// WriteJSON writes the same as MarshalJSON, one trial at a time.
func (e *Experiment) WriteJSON(w io.Writer) error {
	view := struct {
		Name        string          `json:"name"`
		State       ExperimentState `json:"state"`
		Message     string          `json:"message"`
		Created     time.Time       `json:"created"`
		Elapsed     float64         `json:"elapsed"`
		Engine      string          `json:"engine"`
		Strategy    string          `json:"strategy"`
		Seed        *int64          `json:"seed"`
		Mode        string          `json:"mode"`
		Metrics     []string        `json:"metrics"`
		MaxTrials   int             `json:"max_trials,omitempty"`
		MaxDuration float64         `json:"max_duration,omitempty"`
		Space       json.Marshaler  `json:"space"`
		Pool        string          `json:"pool,omitempty"`
		Best        *Model          `json:"best"`
		Front       []Model         `json:"front,omitempty"`
	}{
		e.Name, e.State, e.Message, e.Created, e.Elapsed.Seconds(), e.Engine, e.Strategy, e.Seed, e.Mode,
		append([]string{}, e.Metrics...), e.MaxTrials, time.Duration(e.MaxDuration).Seconds(),
		e.Space, e.Pool, e.Best(), nil,
	}
	if len(e.goal.signs) > 1 {
		view.Front = e.Front()
	}
	head, err := json.Marshal(view)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // Flush has the first failure
	fmt.Fprintf(out, `%s,"trials":[`, head[:len(head)-1])
	for i, m := range e.Trials {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		if err := json.NewEncoder(out).Encode(m.view()); err != nil {
			return err
		}
	}
	fmt.Fprint(out, "]}")
	return out.Flush()
}
