package table

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/textfile"
)

// keyColumn holds the keys of a table that is one object.
const keyColumn = "key"

// readJSON reads JSON lines, an array of rows, an object whose values are rows, or an exported search.
func (s *sheet) readJSON(text string) error {
	valid := json.Valid([]byte(text))
	if !valid && (strings.Contains(text, "NaN") || strings.Contains(text, "Infinity")) {
		text = withoutPythonNumbers(text)
		valid = json.Valid([]byte(text))
	}
	if !valid {
		return s.readLines(text)
	}
	root := gjson.Parse(text)
	if trials := root.Get("trials"); trials.IsArray() {
		root = trials
	}
	if first := root.Get("*"); root.IsObject() && !first.IsObject() { // it is one line of JSON lines
		return s.add(1, "", root)
	}
	line, counted := 1, 0
	for key, row := range root.ForEach {
		if row.Index > counted && row.Index <= len(text) {
			line, counted = line+strings.Count(text[counted:row.Index], "\n"), row.Index
		}
		name := ""
		if root.IsObject() {
			name = space.Quote(key.Str)
		}
		if err := s.add(line, name, row); err != nil {
			return err
		}
	}
	return nil
}

// withoutPythonNumbers replaces the NaN and Infinity that Python's json writes with null.
func withoutPythonNumbers(text string) string {
	stringOrSpecial := regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)
	return stringOrSpecial.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '"' {
			return match
		}
		return "null"
	})
}

func (s *sheet) readLines(text string) error {
	for i, line := range strings.Split(text, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		err := textfile.CheckJSON(s.path, i+1, line)
		if err != nil && s.records == nil && !strings.HasSuffix(strings.TrimSpace(line), "}") {
			return textfile.CheckJSON(s.path, 1, text) // it is meant to be one value
		}
		if err == nil {
			err = s.add(i+1, "", gjson.Parse(line))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add takes a row. An object in it is a column, and so is each of its members, as in "params.lr".
func (s *sheet) add(line int, key string, row gjson.Result) error {
	if !row.IsObject() {
		return fmt.Errorf(`%s:%d: a row must be an object, as in {"lr": 0.1, "loss": 2.5}`, s.path, line)
	}
	r := record{line: line, cells: make([]string, 0, len(s.columns))}
	if key != "" {
		r.set(s.column(keyColumn), key)
	}
	for name, value := range row.ForEach {
		r.set(s.column(name.Str), value.Raw)
		if value.IsObject() {
			for inner, member := range value.ForEach {
				r.set(s.column(name.Str+"."+inner.Str), member.Raw)
			}
		}
	}
	return s.take(r)
}
