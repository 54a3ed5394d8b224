package space

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/text/suggest"
)

// Quote returns text as a JSON string.
func Quote(text string) string {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // text always encodes
	return strings.TrimSuffix(data.String(), "\n")
}

// Canonical returns text that is the same for equal values, such as 1 and 1.0.
func Canonical(value gjson.Result) string {
	switch value.Type {
	case gjson.Number:
		if _, err := strconv.ParseUint(strings.TrimPrefix(value.Raw, "-"), 10, 64); err == nil && !isWhole(value.Num) {
			return value.Raw // such as a seed, whose last digits a float would lose
		}
		return strconv.FormatFloat(value.Num+0, 'g', -1, 64)
	case gjson.String:
		return `"` + value.Str
	case gjson.JSON:
		var parts []string
		for key, inner := range value.ForEach {
			// Prefix it with its length, since quoting would double in size at each level.
			own := Canonical(inner)
			parts = append(parts, strconv.Quote(key.Str)+strconv.Itoa(len(own))+":"+own)
		}
		if value.IsObject() {
			slices.Sort(parts)
		}
		return value.Raw[:1] + strings.Join(parts, "")
	}
	return value.Raw
}

// Exact is like Canonical, but tells 1 from 1.0. Two options are the same if they have the same Exact text.
func Exact(value gjson.Result) string { return "=" + numberKinds(value) + ":" + Canonical(value) }

func numberKinds(value gjson.Result) string {
	var kinds strings.Builder
	switch {
	case value.Type == gjson.Number && strings.ContainsAny(value.Raw, ".eE"):
		return "f"
	case value.Type == gjson.Number:
		return "i"
	case value.IsArray():
		for _, inner := range value.ForEach {
			kinds.WriteString(numberKinds(inner))
		}
	case value.IsObject():
		fields := value.Map()
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			kinds.WriteString(numberKinds(fields[name]))
		}
	}
	return kinds.String()
}

// An OptionIndex finds a value among the options of a choice.
type OptionIndex map[string]int

// Add notes the option at an index. Of equal options, the first is kept.
func (x OptionIndex) Add(option gjson.Result, index int) {
	for _, key := range []string{Exact(option), Canonical(option)} {
		if _, taken := x[key]; !taken {
			x[key] = index
		}
	}
}

// Find returns the index of the same option, or else of an equal one. So 1 finds 1.0, unless 1 is an option too.
func (x OptionIndex) Find(value gjson.Result) (index int, found bool) {
	index, found = x[Exact(value)]
	if !found {
		index, found = x[Canonical(value)]
	}
	return index, found
}

// Render returns a point's params.
func (s *Space) Render(p Point) string { return string(s.render(make([]byte, 0, 256), s.top, p)) }

func (s *Space) render(text []byte, fields []field, p Point) []byte {
	text = append(text, '{')
	start := len(text)
	for _, m := range fields {
		if m.fixed == "" && math.IsNaN(p[m.dim]) {
			continue
		}
		if len(text) > start {
			text = append(text, ',')
		}
		text = append(append(append(text, m.quoted...), ':'), m.fixed...)
		if m.fixed != "" {
			continue
		}
		d := &s.Dims[m.dim]
		switch {
		case d.Options == nil:
			text = d.format(text, p[m.dim])
		case d.Options[int(p[m.dim])].JSON == "": // a sub-space
			text = s.render(text, d.Options[int(p[m.dim])].fields, p)
		default:
			text = append(text, d.Options[int(p[m.dim])].JSON...)
		}
	}
	return append(text, '}')
}

// Locate returns the point for params, which must be valid JSON, or says which parameter is not in the space. It drops
// a parameter that is not in use.
func (s *Space) Locate(params string) (Point, error) {
	p := s.blank()
	err := s.locate(gjson.Parse(params), s.top, p)
	return s.prune(p), err
}

func (s *Space) locate(object gjson.Result, fields []field, p Point) error {
	if !object.IsObject() {
		return errors.New(`params are an object, as in {"lr": 0.1}`)
	}
	given := make([]bool, len(fields))
	next := 0
	for key, value := range object.ForEach {
		if next >= len(fields) || fields[next].name != key.Str {
			next = slices.IndexFunc(fields, func(m field) bool { return m.name == key.Str })
		}
		if next < 0 {
			return fmt.Errorf("the space has no parameter %q; %s", key.Str, suggest.Hint(key.Str, namesOf(fields)))
		}
		if err := s.locateField(value, fields[next], p); err != nil {
			return err
		}
		given[next], next = true, next+1
	}
	for i, m := range fields {
		if !given[i] && m.fixed == "" && (s.Dims[m.dim].cases == nil || s.Dims[m.dim].inUse(s.prune(p))) {
			return fmt.Errorf("parameter %q is missing", s.Dims[m.dim].Name)
		}
	}
	return nil
}

func (s *Space) locateField(value gjson.Result, m field, p Point) (err error) {
	if m.fixed != "" {
		if Canonical(value) != Canonical(gjson.Parse(m.fixed)) {
			err = fmt.Errorf("%q is fixed at %s", m.name, m.fixed)
		}
		return err
	}
	d, found := &s.Dims[m.dim], false
	switch {
	case d.Options == nil:
		p[m.dim], found = d.holds(value.Num)
		found = found && value.Type == gjson.Number
	case !value.Get("_name").Exists():
		var option int
		option, found = d.index.Find(value)
		p[m.dim] = float64(option)
	default:
		for i, option := range d.Options {
			if attempt := slices.Clone(p); option.JSON == "" && s.locate(value, option.fields, attempt) == nil {
				copy(p, attempt)
				p[m.dim] = float64(i)
				return nil
			}
		}
	}
	if !found {
		err = fmt.Errorf("%.80s is not among the values of parameter %q", value.Raw, d.Name)
	}
	return err
}

// Always returns the keys that all params have.
func (s *Space) Always() []string {
	isConditional := func(m field) bool { return s.Dims[m.dim].cases != nil }
	return namesOf(slices.DeleteFunc(slices.Clone(s.top), isConditional))
}

func namesOf(fields []field) (names []string) {
	for _, m := range fields {
		names = append(names, m.name)
	}
	return names
}
