// Package methodspec reads the name of a method with its settings, as in "evolution:population=50,sample=10".
package methodspec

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

// A Setting is a number. It must be a whole number unless its Default has a fraction.
type Setting struct{ Default, Min float64 }

// A Method makes a T from a value for each of its settings.
type Method[T any] struct {
	Settings map[string]Setting
	Make     func(values map[string]float64) T
}

// Make parses text, and builds the method that it names. kind, such as "strategy", is for error messages.
func Make[T any](kind, text string, methods map[string]Method[T]) (made T, err error) {
	name, rest, _ := strings.Cut(text, ":")
	method, known := methods[name]
	if !known {
		return made, fmt.Errorf("unknown %s %q; %s", kind, name, suggest.Hint(name, slices.Collect(maps.Keys(methods))))
	}
	given, err := keyvalue.Parse(rest)
	if err != nil {
		return made, fmt.Errorf("the settings of %s: %w", name, err)
	}
	values := map[string]float64{}
	for key, setting := range method.Settings {
		values[key] = setting.Default
	}
	for _, pair := range given {
		setting, known := method.Settings[pair.Key]
		if !known {
			hint := suggest.Hint(pair.Key, slices.Collect(maps.Keys(method.Settings)))
			return made, fmt.Errorf("%s has no setting %q; %s", name, pair.Key, hint)
		}
		value, err := strconv.ParseFloat(pair.Value, 64)
		whole := setting.Default == math.Trunc(setting.Default)
		inRange := value >= setting.Min && value <= 1e6
		if err != nil || !inRange || whole && value != math.Trunc(value) {
			sort := map[bool]string{true: "a whole number", false: "a number"}[whole]
			return made, fmt.Errorf("%s of %s must be %s from %v to a million, not %q", pair.Key, name, sort,
				setting.Min, pair.Value)
		}
		values[pair.Key] = value
	}
	return method.Make(values), nil
}
