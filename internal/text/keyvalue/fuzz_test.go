package keyvalue

import (
	"slices"
	"strings"
	"testing"
)

// FuzzParse checks that only separators, quotes and spaces are dropped, and that quotes protect any value.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"A=1,2;B= 3", `A="x=y,z",B='2'`, "A=,", "=", `A="`, "é=1"} {
		f.Add(seed)
	}
	content := func(text string) string {
		spaced := strings.NewReplacer(",", " ", ";", " ", `"`, " ", "'", " ", "=", " ").Replace(text)
		return strings.Join(strings.Fields(spaced), " ")
	}
	f.Fuzz(func(t *testing.T, text string) {
		if list, err := Parse(text); err == nil {
			kept := ""
			for _, pair := range list {
				kept += pair.Key + "=" + pair.Value + ","
			}
			if content(kept) != content(text) {
				t.Errorf("got %q", list)
			}
		}
		if got := List(text); content(strings.Join(got, ",")) != content(text) || slices.Contains(got, "") {
			t.Errorf("got the list %q", got)
		}
		value := strings.ReplaceAll(text, `"`, "")
		if got, err := Parse(`A="` + value + `",B=2`); !slices.Equal(got, []Pair{{"A", value}, {"B", "2"}}) {
			t.Errorf("quoted, got %q, %v", got, err)
		}
	})
}
