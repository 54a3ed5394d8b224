package table

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/textfile"
)

// These are far above any benchmark.
const (
	largestMiB = 1024
	maxColumns = 20_000
	maxCells   = 100_000_000
)

// A sheet is a file's cells, whatever its format.
type sheet struct {
	path    string
	columns []string
	places  map[string]int
	records []record
	// params and metric are those of a known layout.
	params []string
	metric string
	// exported means that the file is an exported search, whose columns need no guessing.
	isJSON, exported bool
	// ambiguities say why some columns cannot be read, which matters only if they are used.
	ambiguities map[int]error
	notes       []string
}

// A record has JSON for each cell, or "" for an empty one. It may lack its last cells.
type record struct {
	line  int
	cells []string
}

func (r record) cell(place int) string {
	if place < 0 || place >= len(r.cells) {
		return ""
	}
	return r.cells[place]
}

func (r *record) set(place int, value string) {
	r.cells = append(r.cells, make([]string, max(0, place+1-len(r.cells)))...)
	r.cells[place] = value
}

// read reads a file. The expected column names help to tell its header from a title.
func read(path string, expected []string) (*sheet, error) {
	s := &sheet{path: path, places: map[string]int{}}
	if extension := filepath.Ext(path); extension == ".hyps" || extension == ".evals" {
		return s, s.readTranslation(strings.TrimSuffix(path, extension))
	}
	text, err := textfile.ReadUpTo(path, largestMiB)
	switch start, extension := strings.TrimSpace(text), strings.ToLower(filepath.Ext(path)); {
	case err != nil:
	case start == "":
		err = fmt.Errorf("%s is empty", path)
	case start[0] == '{' || start[0] == '[' && extension != ".csv" && extension != ".tsv" || extension == ".json" ||
		extension == ".jsonl":
		s.isJSON, err = true, s.readJSON(text)
	default:
		err = s.readDelimited(text, expected)
	}
	if err == nil && len(s.records) == 0 {
		err = fmt.Errorf("%s has no rows", path)
	}
	s.recognise()
	if !s.isJSON {
		s.dropSummaries()
	}
	return s, err
}

// take adds a row.
func (s *sheet) take(r record) error {
	s.records = append(s.records, r)
	if len(s.columns) > maxColumns || len(s.records)*len(s.columns) > maxCells {
		return fmt.Errorf("%s:%d: the table has over %d columns, or over %d cells", s.path, r.line, maxColumns,
			maxCells)
	}
	return nil
}

// column returns the index of a column, which it adds if need be.
func (s *sheet) column(name string) int {
	place, known := s.places[name]
	if !known {
		place = len(s.columns)
		s.places[name], s.columns = place, append(s.columns, name)
	}
	return place
}

// find returns a column's index. It ignores case if only one column then matches.
func (s *sheet) find(name string) (int, error) {
	alike := func(column string) bool { return strings.EqualFold(column, name) }
	if place, known := s.places[name]; known {
		return place, nil
	}
	if place := slices.IndexFunc(s.columns, alike); place >= 0 && !slices.ContainsFunc(s.columns[place+1:], alike) {
		return place, nil
	}
	return -1, fmt.Errorf("%s has no column %q; %s", s.path, name, suggest.Hint(name, s.columns))
}

// parameters returns the parameters that a name stands for: a column, the members of an object, or the parts of an
// architecture.
func (s *sheet) parameters(name string) (names []string, places []int, err error) {
	if place, known := s.places[paramPrefix+name]; known && s.exported {
		return []string{name}, []int{place}, nil
	}
	place, err := s.find(name)
	holdsObject := func(r record) bool { return strings.HasPrefix(r.cell(place), "{") }
	isObject := s.isJSON && slices.ContainsFunc(s.records, holdsObject)
	names, places = s.members(name)
	if names != nil && (err != nil || isObject) {
		return names, places, nil
	}
	if err != nil {
		return nil, nil, err
	}
	if !s.exported {
		names, places, err = s.splitArchitecture(place)
		if names != nil || err != nil {
			return names, places, err
		}
	}
	return []string{strings.TrimPrefix(name, paramPrefix)}, []int{place}, nil
}

// findMetric prefers the prefixed name that an export gives a metric whose own name is taken.
func (s *sheet) findMetric(name string) (int, error) {
	if place, known := s.places[metricPrefix+name]; known && s.exported && name != "score" {
		return place, nil
	}
	return s.find(name)
}

func (s *sheet) members(object string) (names []string, places []int) {
	for place, column := range s.columns {
		if name, within := strings.CutPrefix(column, object+"."); within {
			names, places = append(names, name), append(places, place)
		}
	}
	return names, places
}

func (s *sheet) keep(where map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(where)) {
		place, err := s.find(name)
		if err != nil {
			return err
		}
		wanted, others := space.Canonical(gjson.Parse(cellOf(where[name], false))), map[string]bool{}
		s.records = slices.DeleteFunc(s.records, func(r record) bool {
			value := gjson.Parse(r.cell(place))
			others[value.String()] = true
			return value.String() != where[name] && space.Canonical(value) != wanted
		})
		if len(s.records) == 0 {
			return fmt.Errorf("no row of %s has %s=%s; %s", s.path, name, where[name],
				suggest.Hint(where[name], slices.Collect(maps.Keys(others))))
		}
	}
	return nil
}

// missing lists how tools write a missing number.
var missing = []string{"", "null", "none", "nan", "na", "n/a", "#n/a", "-"}

// number returns the number in a cell. For a list of runs, that is their mean.
func (s *sheet) number(r record, place int) (number float64, present bool, err error) {
	cell := r.cell(place)
	runs := []gjson.Result{gjson.Parse(cell)}
	if strings.HasPrefix(cell, "[") {
		runs = runs[0].Array()
	}
	for _, run := range runs {
		value, err := strconv.ParseFloat(run.String(), 64)
		isMissing := run.Type != gjson.Number && slices.Contains(missing, strings.ToLower(run.String()))
		if isMissing || math.IsInf(value, 0) {
			return 0, false, nil
		}
		if err != nil {
			return 0, false, fmt.Errorf("%q is %.40s, and must be a number, or empty", s.columns[place], cell)
		}
		number += value / float64(len(runs))
	}
	return number, len(runs) > 0, nil
}

// curve returns a cell's JSON array, or nothing.
func (s *sheet) curve(r record, place int) (string, error) {
	cell := r.cell(place)
	if strings.HasPrefix(cell, `"[`) { // as Python prints a list
		nulls := strings.NewReplacer("-inf", "null", "inf", "null", "nan", "null", "NaN", "null", "None", "null")
		cell = nulls.Replace(gjson.Parse(cell).Str)
	}
	if cell == "" || cell == "null" {
		return "", nil
	}
	onlyNumbers := strings.Trim(strings.ReplaceAll(cell[1:], "null", ""), "0123456789.eE+-, \t\n]") == ""
	if cell[0] != '[' || strings.Count(cell, "[") > 1 || !gjson.Valid(cell) || !onlyNumbers {
		return "", fmt.Errorf("%q is %.40s, and a curve is a list of numbers, as in [0.5, 0.7]", s.columns[place],
			r.cell(place))
	}
	return cell, nil
}
