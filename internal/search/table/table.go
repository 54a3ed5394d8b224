// Package table reads benchmarks: tables that say how each configuration did.
package table

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/textfile"
	"github.com/corral-ml/corral/internal/text/units"
)

// A Source names a table, and says what its columns are.
type Source struct {
	Path string `json:"path"`
	// Params may be left out for a table of a known layout.
	Params []string `json:"params,omitempty"`
	// Curve and Duration are by default the columns of those names, if there are any.
	Curve    string `json:"curve,omitempty"`
	Duration string `json:"duration,omitempty"`
	// Where keeps only the rows that have these values.
	Where map[string]string `json:"where,omitempty"`
}

// A Row is how one configuration did.
type Row struct {
	Scores []float64
	// Curve is a JSON array, or empty. Seconds is negative if the table does not say.
	Curve   string
	Seconds float64

	values []string
	runs   int
}

// A Table has no row for a configuration that lacks a score.
type Table struct {
	// Metrics name the scores, and Notes are worth telling the user.
	Metrics, Notes []string

	params []string
	rows   []*Row
	index  map[string]*Row
}

// Load reads a table. Metrics may be left out for one of a known layout.
func Load(source Source, metrics []string) (*Table, error) {
	s, err := read(source.Path, slices.Concat(source.Params, metrics))
	if err != nil {
		return nil, err
	}
	if metrics == nil && s.metric != "" {
		metrics = []string{s.metric}
	}
	if source.Params == nil {
		source.Params = s.params
	}
	if source.Params == nil || metrics == nil {
		return nil, fmt.Errorf("say which columns of %s are the params and which is the metric; it has %.300s", s.path,
			strings.Join(s.columns, ", "))
	}
	if err := s.keep(source.Where); err != nil {
		return nil, err
	}
	layout, err := s.layOut(source, metrics)
	if err != nil {
		return nil, err
	}
	for _, place := range slices.Concat(layout.params, layout.metrics, []int{layout.duration}) {
		if err := s.ambiguities[place]; err != nil {
			return nil, err
		}
	}
	for i, place := range layout.params {
		if !s.exported {
			s.noteStrayText(layout.names[i], place)
		}
	}
	t := &Table{Metrics: metrics, Notes: s.notes, params: layout.names, index: map[string]*Row{}}
	return t, t.fill(s, layout)
}

// A layout has the indices of the columns that matter, with -1 for none.
type layout struct {
	names           []string
	params, metrics []int
	curve, duration int
}

func (s *sheet) layOut(source Source, metrics []string) (l layout, err error) {
	for _, name := range source.Params {
		names, places, err := s.parameters(name)
		if err != nil {
			return l, err
		}
		l.names, l.params = append(l.names, names...), append(l.params, places...)
	}
	if len(slices.Compact(slices.Sorted(slices.Values(l.names)))) < len(l.names) {
		return l, fmt.Errorf("a parameter is named twice among %s", strings.Join(l.names, ", "))
	}
	for _, name := range metrics {
		place, err := s.findMetric(name)
		l.metrics = append(l.metrics, place)
		if err != nil {
			return l, err
		}
		if slices.Contains(l.params, place) {
			return l, fmt.Errorf("%q cannot be both a parameter and a metric", name)
		}
	}
	// A column that is picked only for its usual name is skipped if it holds something else.
	optional := func(given string, check func(record, int) error, usual ...string) (int, error) {
		if given != "" {
			return s.find(given)
		}
		for _, name := range usual {
			place, absent := s.find(name)
			if absent != nil || slices.Contains(l.params, place) {
				continue
			}
			isValid := func(r record) bool { return r.cell(place) != "" && check(r, place) == nil }
			if slices.ContainsFunc(s.records, isValid) {
				return place, nil
			}
			if first := slices.IndexFunc(s.records, func(r record) bool { return r.cell(place) != "" }); first >= 0 {
				r := s.records[first]
				s.notes = append(s.notes, fmt.Sprintf("%s:%d: %v; the column is left out", s.path, r.line,
					check(r, place)))
			}
		}
		return -1, nil
	}
	isCurve := func(r record, place int) error { _, err := s.curve(r, place); return err }
	isDuration := func(r record, place int) error { _, _, err := s.number(r, place); return err }
	l.curve, err = optional(source.Curve, isCurve, strings.TrimSuffix(metrics[0], "_optimal")+"_curve", "curve")
	if err != nil {
		return l, err
	}
	l.duration, err = optional(source.Duration, isDuration, "duration")
	return l, err
}

func (t *Table) fill(s *sheet, l layout) error {
	unscored, repeats, blank := 0, 0, false
	for _, r := range s.records {
		row, err := s.rowOf(r, l)
		if err != nil {
			return fmt.Errorf("%s:%d: %w", s.path, r.line, err)
		}
		if row == nil {
			unscored++
			continue
		}
		for i, value := range row.values {
			if value == "" && !blank {
				blank = true
				t.Notes = append(t.Notes,
					fmt.Sprintf("%s:%d: parameter %q has no value, so it is null, as is any other such", s.path, r.line,
						t.params[i]))
			}
			row.values[i] = cmp.Or(value, "null")
		}
		key := keyOf(row.values)
		first := t.index[key]
		if first == nil {
			t.index[key], t.rows = row, append(t.rows, row)
			continue
		}
		first.runs++
		if first.runs == 2 {
			repeats++
		}
		for i, score := range row.Scores {
			first.Scores[i] += score/float64(first.runs) - first.Scores[i]/float64(first.runs)
		}
	}
	if len(t.rows) == 0 {
		return fmt.Errorf("%s has no row with a %s", s.path, strings.Join(t.Metrics, " and a "))
	}
	if unscored > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("%s has %s with no %s, which are left out", s.path,
			units.Count(unscored, "row"), strings.Join(t.Metrics, " or no ")))
	}
	if repeats > 0 {
		t.Notes = append(t.Notes,
			fmt.Sprintf("%s has several rows for %s, whose scores are averaged; is a parameter missing?", s.path,
				units.Count(repeats, "configuration")))
	}
	return nil
}

// rowOf returns nil for a record that lacks a score.
func (s *sheet) rowOf(r record, l layout) (*Row, error) {
	row := &Row{Seconds: -1, runs: 1}
	for _, place := range l.metrics {
		score, present, err := s.number(r, place)
		if !present || err != nil {
			return nil, err
		}
		row.Scores = append(row.Scores, score)
	}
	for _, place := range l.params {
		if err := textfile.CheckDepth(r.cell(place)); err != nil {
			return nil, fmt.Errorf("%q: %w", s.columns[place], err)
		}
		row.values = append(row.values, r.cell(place))
	}
	seconds, present, err := s.number(r, l.duration)
	if err != nil || seconds < 0 {
		return nil, cmp.Or(err, errors.New("its duration is negative"))
	}
	if present {
		row.Seconds = seconds
	}
	row.Curve, err = s.curve(r, l.curve)
	return row, err
}

func keyOf(values []string) string {
	var key strings.Builder
	for _, value := range values {
		key.WriteString(space.Canonical(gjson.Parse(value)))
		key.WriteByte(0)
	}
	return key.String()
}

// Find returns the row for params, or says why there is none.
func (t *Table) Find(params string) (*Row, error) {
	values, err := t.valuesOf(params)
	if row := t.index[keyOf(values)]; row != nil || err != nil {
		return row, err
	}
	if place := slices.Index(values, ""); place >= 0 {
		return nil, fmt.Errorf("parameter %q is missing", t.params[place])
	}
	return nil, errors.New("the table has no such row")
}

// valuesOf returns the params' values in the order of the columns, with "" for one that is left out.
func (t *Table) valuesOf(params string) ([]string, error) {
	values := make([]string, len(t.params))
	for name, value := range gjson.Parse(params).ForEach {
		place := slices.Index(t.params, name.Str)
		if place < 0 {
			return nil, fmt.Errorf("the table has no parameter %q; %s", name.Str, suggest.Hint(name.Str, t.params))
		}
		values[place] = value.Raw
	}
	return values, nil
}

// HasCurves reports whether any row has a learning curve.
func (t *Table) HasCurves() bool {
	return slices.ContainsFunc(t.rows, func(row *Row) bool { return len(row.Curve) > len("[]") })
}
