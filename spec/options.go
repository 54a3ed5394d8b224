package spec

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/text/keyvalue"
	"github.com/corral-ml/corral/internal/text/suggest"
)

// An OptionType is the type of a run option's value.
type OptionType string

// The option types, each with the Go type of its values.
const (
	StringOption OptionType = "str"   // string
	IntOption    OptionType = "int"   // int
	FloatOption  OptionType = "float" // float64
	BoolOption   OptionType = "bool"  // bool
	ListOption   OptionType = "list"  // []string, written "a,b"
	MapOption    OptionType = "map"   // map[string]string, written "a:1,b:2"
)

// A RunOption declares one setting that a scheduler takes.
type RunOption struct {
	Name     string     `json:"name"`
	Type     OptionType `json:"type"`
	Help     string     `json:"help"`
	Default  any        `json:"default"`
	Required bool       `json:"required"`
}

// RunOptions are all the settings of one scheduler.
type RunOptions []RunOption

// A RunConfig holds values for run options, by name.
type RunConfig map[string]any

// Text returns the value of a string option, or "" if it has none.
func (c RunConfig) Text(name string) string {
	text, _ := c[name].(string)
	return text
}

// Find returns the option called name, which may be in camelCase or use
// hyphens. It fails with an *OptionError.
func (o RunOptions) Find(name string) (RunOption, error) {
	fold := strings.NewReplacer("_", "", "-", "").Replace
	var names []string
	for _, option := range o {
		if strings.EqualFold(fold(option.Name), fold(name)) {
			return option, nil
		}
		names = append(names, option.Name)
	}
	return RunOption{}, &OptionError{Name: name, Problem: "unknown; " + suggest.Hint(name, names)}
}

// Resolve checks given against the options and returns it typed, with defaults
// for what is absent or nil. It fails with an *OptionError.
func (o RunOptions) Resolve(given RunConfig) (RunConfig, error) {
	resolved := RunConfig{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		option, err := o.Find(name)
		if err != nil {
			return nil, err
		}
		if _, twice := resolved[option.Name]; twice {
			return nil, &OptionError{Name: option.Name, Problem: "given twice, in different spellings"}
		}
		resolved[option.Name], err = option.Convert(given[name])
		if err != nil {
			return nil, err
		}
	}
	for _, option := range o {
		fallback, err := option.Convert(option.Default)
		switch {
		case err != nil:
			return nil, err
		case option.Required && fallback != nil:
			return nil, &OptionError{Name: option.Name, Problem: "declared both required and with a default"}
		case resolved[option.Name] != nil:
		case option.Required:
			problem := fmt.Sprintf("required; add -cfg %s=VALUE (%s)", option.Name, option.Help)
			return nil, &OptionError{Name: option.Name, Problem: problem}
		default:
			resolved[option.Name] = fallback
		}
	}
	return resolved, nil
}

// Convert returns value as the option's Go type. It takes that type, its text
// form, what JSON decodes it to, or nil. It fails with an *OptionError.
func (o RunOption) Convert(value any) (any, error) {
	if value == nil {
		return nil, nil
	}
	var converted any
	var ok bool
	switch o.Type {
	case StringOption:
		converted, ok = value.(string)
	case BoolOption:
		parsed, err := keyvalue.Bool(fmt.Sprint(value))
		converted, ok = parsed, err == nil
	case IntOption:
		number, isNumber := toFloat(value)
		converted, ok = int(number), isNumber && number == math.Trunc(number) && math.Abs(number) <= 1<<53
	case FloatOption:
		converted, ok = toFloat(value)
	case ListOption:
		converted, ok = toList(value)
	case MapOption:
		converted, ok = toMap(value)
	}
	if !ok {
		expected := map[OptionType]string{
			StringOption: "text", BoolOption: "true or false", IntOption: "a whole number", FloatOption: "a number",
			ListOption: "a list (a,b)", MapOption: "a map (a:1,b:2)",
		}[o.Type]
		return nil, &OptionError{Name: o.Name, Problem: fmt.Sprintf("%q is not %s", fmt.Sprint(value), expected)}
	}
	return converted, nil
}

func toFloat(value any) (float64, bool) {
	number, err := strconv.ParseFloat(fmt.Sprint(value), 64)
	return number, err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
}

func toList(value any) ([]string, bool) {
	switch value := value.(type) {
	case string:
		return keyvalue.List(value), true
	case []string:
		return value, true
	case []any:
		list, ok := make([]string, len(value)), true
		for i := 0; ok && i < len(value); i++ {
			list[i], ok = value[i].(string)
		}
		return list, ok
	}
	return nil, false
}

func toMap(value any) (map[string]string, bool) {
	entries, ok := map[string]string{}, true
	switch value := value.(type) {
	case map[string]string:
		return value, true
	case string:
		for _, item := range keyvalue.List(value) {
			key, text, found := strings.Cut(item, ":")
			entries[key], ok = text, ok && found
		}
	case map[string]any:
		for key, item := range value {
			text, isText := item.(string)
			entries[key], ok = text, ok && isText
		}
	default:
		ok = false
	}
	return entries, ok
}
