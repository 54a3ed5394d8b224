package methodspec

import (
	"fmt"
	"strings"
	"testing"
)

func TestMake(t *testing.T) {
	methods := map[string]Method[string]{"tpe": {
		Settings: map[string]Setting{"count": {Default: 10, Min: 1}, "share": {Default: 0.25}},
		Make:     func(values map[string]float64) string { return fmt.Sprint(values) },
	}}
	for text, want := range map[string]string{
		"tpe":           "map[count:10 share:0.25]",
		"tpe:share=0.5": "map[count:10 share:0.5]",
		"tpe:count=1.5": "count of tpe must be a whole number",
		"tpe:count=0":   "from 1 to a million",
		"tpe:cuont=1":   `did you mean "count"`,
		"grid":          `unknown strategy "grid"`,
	} {
		made, err := Make("strategy", text, methods)
		if got := fmt.Sprint(made, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
