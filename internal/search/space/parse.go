package space

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/textfile"
	"github.com/corral-ml/corral/internal/text/yamldoc"
)

const (
	// These are far above any real space.
	maxDims        = 10_000
	maxDepth       = 32
	maxConstraints = 1000

	constraintsKey = "_constraints"
	example        = `{"_type": "uniform", "_value": [0, 1]}`
)

// Read returns the space in a file, as JSON. As with NNI, the file may be YAML.
func Read(path string) ([]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	data := []byte(text)
	syntax := textfile.CheckJSON(path, 1, text)
	if syntax != nil {
		var root yamldoc.Node
		root, err = yamldoc.Parse(path, text)
		if err == nil {
			data, err = root.JSON()
		}
	}
	if err == nil {
		if _, err = Parse(data); err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	if err != nil && syntax != nil && strings.HasPrefix(strings.TrimSpace(text), "{") {
		return nil, syntax
	}
	return data, err
}

// Parse reads a space in NNI's form. Its key "_constraints" may list expressions.
func Parse(data []byte) (*Space, error) {
	var compact bytes.Buffer
	if err := textfile.CheckDepth(string(data)); err != nil {
		return nil, fmt.Errorf("the space: %w", err)
	}
	if err := json.Compact(&compact, data); err != nil {
		return nil, fmt.Errorf("the space is not JSON: %w", err)
	}
	root, s := gjson.Parse(compact.String()), new(Space)
	if !root.IsObject() {
		return nil, fmt.Errorf(`a space maps names to parameters, as in {"x": %s}`, example)
	}
	var err error
	s.top, err = s.parseFields(root, "", -1, 0, 0)
	if err != nil {
		return nil, err
	}
	if len(s.Dims) == 0 {
		return nil, fmt.Errorf(`the space has no parameters; add one, as in {"x": %s}`, example)
	}
	constraints := root.Get(constraintsKey).Array()
	if len(constraints) > maxConstraints {
		return nil, fmt.Errorf("the space has %d constraints, over the limit of %d", len(constraints), maxConstraints)
	}
	for _, constraint := range constraints {
		if constraint.Type != gjson.String {
			return nil, fmt.Errorf(`%s lists expressions, as in ["width %% heads == 0"]`, constraintsKey)
		}
		if err := s.Constrain(constraint.Str); err != nil {
			return nil, err
		}
	}
	return s, s.parseWhen(root.Get(whenKey))
}

func (s *Space) parseFields(object gjson.Result, prefix string, parent, option, depth int) (fields []field, err error) {
	seen := map[string]bool{}
	for key, value := range object.ForEach {
		m, name := field{name: key.Str, quoted: Quote(key.Str), dim: len(s.Dims)}, prefix+key.Str
		switch {
		case seen[key.Str]:
			return nil, fmt.Errorf("parameter %q is given twice; keep one", name)
		case parent < 0 && (key.Str == constraintsKey || key.Str == whenKey):
			continue
		case parent >= 0 && !isParameter(value) && hidesParameter(value, depth):
			return nil, fmt.Errorf(
				"%q holds a parameter, which would reach the trial unsampled; put that beside it, or in a choice", name)
		case parent >= 0 && !isParameter(value):
			m.fixed = value.Raw
		case len(s.Dims) == maxDims || depth == maxDepth:
			return nil, fmt.Errorf("parameter %q is beyond the limit of %d parameters, nested %d deep", name, maxDims,
				maxDepth)
		default:
			s.Dims = append(s.Dims, Dim{Name: name, parent: parent, option: option})
			if err := s.parseDim(m.dim, value, depth); err != nil {
				return nil, err
			}
		}
		seen[key.Str], fields = true, append(fields, m)
	}
	return fields, nil
}

func isParameter(value gjson.Result) bool {
	return value.IsObject() && (value.Get("_type").Exists() || value.Get("_value").Exists())
}

func (s *Space) parseDim(i int, value gjson.Result, depth int) error {
	kind, list, err := typeAndValues(value)
	if err == nil && kind == "choice" {
		return s.parseChoice(i, list, depth)
	}
	if err == nil {
		s.Dims[i].distribution, err = parseNumeric(kind, list)
	}
	if err != nil {
		return fmt.Errorf("parameter %q: %w", s.Dims[i].Name, err)
	}
	return nil
}

func typeAndValues(value gjson.Result) (string, []gjson.Result, error) {
	kind, list := value.Get("_type"), value.Get("_value")
	switch {
	case value.IsArray():
		return "", nil, errors.New(`it is a bare list; write {"_type": "choice", "_value": [...]}`)
	case !value.IsObject() || kind.Type != gjson.String:
		return "", nil, errors.New("it needs a _type and a _value, as in " + example)
	case !list.IsArray():
		return "", nil, errors.New("its _value must be a list, as in " + example)
	case len(list.Array()) == 0:
		return "", nil, errors.New("its _value is empty; list what it may be")
	}
	for key := range value.ForEach {
		if key.Str != "_type" && key.Str != "_value" {
			return "", nil, fmt.Errorf("it has the key %q, and takes only _type and _value", key.Str)
		}
	}
	return kind.Str, list.Array(), nil
}

func parseNumeric(kind string, list []gjson.Result) (distribution, error) {
	t, known := numericTypes[kind]
	if !known {
		hint := suggest.Hint(kind, append(slices.Collect(maps.Keys(numericTypes)), "choice"))
		return distribution{}, fmt.Errorf("unknown _type %q; %s", kind, hint)
	}
	var values []float64
	for _, item := range list {
		if item.Type == gjson.Number && !math.IsInf(item.Num, 0) {
			values = append(values, item.Num)
		}
	}
	if len(values) != len(list) || len(values) != len(t.arguments) {
		return distribution{}, fmt.Errorf("the _value of %s is the numbers [%s]", kind, strings.Join(t.arguments, ", "))
	}
	return t.with(values)
}

func (s *Space) parseChoice(i int, list []gjson.Result, depth int) (err error) {
	name := s.Dims[i].Name
	var options []Option
	var draws []int
	index := OptionIndex{}
	for _, item := range list {
		key := Exact(item)
		if _, repeated := index[key]; !repeated {
			option := Option{JSON: item.Raw}
			if item.IsObject() && item.Get("_name").Exists() {
				option.JSON = ""
				option.fields, err = s.parseFields(item, name+".", i, len(options), depth+1)
				if err != nil {
					return err
				}
			} else if hidesParameter(item, depth) {
				return fmt.Errorf(`parameter %q: option %d holds a parameter, which would reach the trial unsampled; `+
					`make it an object with a "_name"`, name, len(draws)+1)
			}
			index.Add(item, len(options))
			options = append(options, option)
		}
		draws = append(draws, index[key])
	}
	s.Dims[i].Options, s.Dims[i].draws, s.Dims[i].index = options, draws, index
	return nil
}

// hidesParameter reports whether a fixed value has something that looks like a parameter inside it.
func hidesParameter(value gjson.Result, depth int) bool {
	if value.Type != gjson.JSON || depth == maxDepth {
		return false
	}
	if value.Get("_type").Exists() && value.Get("_value").Exists() {
		return true
	}
	for _, inner := range value.ForEach {
		if hidesParameter(inner, depth+1) {
			return true
		}
	}
	return false
}
