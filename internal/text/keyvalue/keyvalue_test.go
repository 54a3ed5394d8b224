package keyvalue

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func TestParse(t *testing.T) {
	for text, want := range map[string][]Pair{
		"":                nil,
		"A=--x=1,--y=2":   {{"A", "--x=1,--y=2"}},
		"A=x=y":           {{"A", "x=y"}},
		"A=1,2;3,B=":      {{"A", "1,2;3"}, {"B", ""}},
		"A = 1 ; b.c/d=2": {{"A", "1"}, {"b.c/d", "2"}},
		"A='x,B=y',C=2":   {{"A", "x,B=y"}, {"C", "2"}},
		"A='x' and 'y'":   {{"A", "'x' and 'y'"}},
	} {
		got, err := Parse(text)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("Parse(%q): %v\n%s", text, err, diff)
		}
	}
	for _, text := range []string{"A", "=1", "A B=1", ",A=1"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestQuotesProtectAnyValue(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var want []Pair
		var items []string
		for _, value := range rapid.SliceOf(proptest.Soup("a", "B=", ",", ";", " ", "\"", "é", "$")).Draw(t, "values") {
			want, items = append(want, Pair{"K", value}), append(items, "K='"+value+"'")
		}
		if got, err := Parse(strings.Join(items, ",")); err != nil || !cmp.Equal(want, got) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
