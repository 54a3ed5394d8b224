package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/textfile"
)

// An exported search has its params between the columns state and score.
var ownColumns = []string{"id", "state", "score", "duration", "curve", "cause"}

const paramPrefix, metricPrefix = "params.", "metrics."

// Header returns the columns of an exported search. A name that is taken gets a prefix.
func Header(params, metrics []string) []string {
	header := slices.Clone(ownColumns[:2])
	for _, name := range params {
		isTaken := slices.Contains(ownColumns, name) || slices.Contains(metrics, name)
		if isTaken || name == "" || name != strings.TrimSpace(name) || strings.HasPrefix(name, paramPrefix) {
			name = paramPrefix + name
		}
		header = append(header, name)
	}
	header = append(header, ownColumns[2])
	for _, name := range metrics {
		if slices.Contains(ownColumns, name) {
			name = metricPrefix + name
		}
		header = append(header, name)
	}
	return append(header, ownColumns[3:]...)
}

// recognise sets the params and the metric, if the sheet has a known layout.
func (s *sheet) recognise() {
	has := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { _, known := s.places[name]; return !known })
	}
	switch {
	case s.isJSON && has("id", "state", "params", "score"):
		s.params, s.metric, s.exported = []string{"params"}, "score", true
		s.splitScores()
	case has(ownColumns...) && s.places["state"]+1 < s.places["score"]:
		s.params, s.metric, s.exported = s.columns[s.places["state"]+1:s.places["score"]], "score", true
	case has("hyperparams", "perplexity_curve", "perplexity_optimal"):
		s.numberCurves()
	case has(keyColumn, "mean_acc"): // NAS-Bench-Macro
		s.params, s.metric = []string{keyColumn}, "mean_acc"
	case has(keyColumn) && s.places[keyColumn] == 0:
		s.params = []string{keyColumn}
	default:
		for place, column := range s.columns {
			if len(s.records) > 0 && isCell(s.records[0].cell(place)) {
				s.params = []string{column}
			}
		}
	}
}

// splitScores gives an export's several scores the columns that they have in CSV.
func (s *sheet) splitScores() {
	for i := range s.records {
		r := &s.records[i]
		if scores := gjson.Parse(r.cell(s.places["score"])); scores.IsArray() {
			for j, score := range slices.Backward(scores.Array()) {
				r.set(s.column("score"+strconv.Itoa(j+1)), score.Raw)
				r.set(s.places["score"], score.Raw)
			}
		}
	}
}

// numberCurves makes each of Zhang and Duh's learning curves its own candidate. Their tasks have
// different hyperparameters, and some rows share all theirs, so a run's number tells those apart.
func (s *sheet) numberCurves() {
	s.params, s.metric = []string{"hyperparams", "run"}, "perplexity_optimal"
	_, places := s.members("hyperparams")
	for _, name := range []string{"basemodel", "dataset_name"} {
		if place, known := s.places[name]; known {
			s.params, places = slices.Insert(s.params, 0, name), append(places, place)
		}
	}
	run, runs := s.column("run"), map[string]int{}
	for i := range s.records {
		r := &s.records[i]
		var values []string
		for _, place := range places {
			if r.cell(place) == "" {
				r.set(place, "null")
			}
			values = append(values, r.cell(place))
		}
		r.set(run, strconv.Itoa(runs[keyOf(values)]))
		runs[keyOf(values)]++
	}
}

// readTranslation reads one of Zhang and Duh's tables, which is two files that have no header.
func (s *sheet) readTranslation(stem string) error {
	s.params, s.metric = []string{"bpe", "layers", "embedding", "feed_forward", "heads", "lr"}, "bleu"
	results := []string{"bleu", "gpu_time", "perplexity", "updates", "gpu_memory", "parameters"}
	for _, part := range []struct {
		path    string
		columns []string
	}{{stem + ".hyps", s.params}, {stem + ".evals", results}} {
		text, err := textfile.ReadUpTo(part.path, largestMiB)
		if err != nil {
			return err
		}
		lines := strings.Split(strings.TrimSpace(text), "\n")
		if s.records == nil {
			s.records = make([]record, len(lines))
		} else if len(lines) != len(s.records) {
			return fmt.Errorf("%s has %d rows, and %s.hyps has %d", part.path, len(lines), stem, len(s.records))
		}
		for i, line := range lines {
			cells := strings.Fields(line)
			s.records[i].line = i + 1
			if len(cells) != len(part.columns) {
				return fmt.Errorf("%s:%d: this row has %d cells, and must have %s", part.path, i+1, len(cells),
					strings.Join(part.columns, ", "))
			}
			for j, cell := range cells {
				s.records[i].set(s.column(part.columns[j]), cellOf(strings.TrimSuffix(cell, ".0"), true))
			}
		}
	}
	return nil
}

// splitArchitecture adds a column for each decision in one of NAS-Bench-201's cells, or in keys that have a digit for
// each layer.
func (s *sheet) splitArchitecture(place int) (names []string, places []int, err error) {
	split := splitCell
	if !isCell(s.records[0].cell(place)) {
		width := len(s.records[0].cell(place))
		isNotDigits := func(r record) bool {
			cell := r.cell(place)
			return len(cell) != width || cell[0] != '"' || strings.Trim(cell, `"0123456789`) != ""
		}
		if s.columns[place] != keyColumn || width <= len(`"0"`) || slices.ContainsFunc(s.records, isNotDigits) {
			return nil, nil, nil
		}
		split = splitDigits
	}
	for i := range s.records {
		r := &s.records[i]
		own, values := split(gjson.Parse(r.cell(place)).Str)
		if i == 0 {
			names = own
			for _, name := range names {
				places = append(places, s.column(s.columns[place]+"."+name))
			}
		}
		if own == nil || !slices.Equal(own, names) {
			return nil, nil, fmt.Errorf("%s:%d: %.80s is not a cell like |none~0|+|skip_connect~0|nor_conv_3x3~1|, "+
				"with as many nodes as the first", s.path, r.line, r.cell(place))
		}
		for j, value := range values {
			r.set(places[j], `"`+value+`"`)
		}
	}
	return names, places, nil
}

func isCell(cell string) bool { return strings.HasPrefix(cell, `"|`) && strings.Contains(cell, "~0|") }

// splitCell names each edge FROM_TO, as NNI does. It returns nothing for a malformed cell.
func splitCell(cell string) (names, operations []string) {
	for i, node := range strings.Split(cell, "+") {
		edges := strings.Split(strings.Trim(node, "|"), "|")
		for from, edge := range edges {
			operation, source, _ := strings.Cut(edge, "~")
			if len(edges) != i+1 || source != strconv.Itoa(from) || operation == "" {
				return nil, nil
			}
			quoted := space.Quote(operation)
			names = append(names, source+"_"+strconv.Itoa(i+1))
			operations = append(operations, quoted[1:len(quoted)-1])
		}
	}
	return names, operations
}

func splitDigits(key string) (names, digits []string) {
	for i := range len(key) {
		names, digits = append(names, "layer"+strconv.Itoa(i)), append(digits, key[i:i+1])
	}
	return names, digits
}
