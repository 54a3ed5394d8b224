package config

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func TestParseINI(t *testing.T) {
	for text, want := range map[string]string{
		"# c\n[a] ; c\nk = v = w # kept\nt: 4:00:00\n": "[{a f:2 [{k v = w # kept f:3} {t 4:00:00 f:4}]}] <nil>",
		"[a]\n  k =\n    1,\n\n    2\n  j = 5%% 6%":    "[{a f:1 [{k 1,\n2 f:2} {j 5% 6% f:6}]}] <nil>",
		"k = v":                     "f:1: this key is in no section",
		"[a":                        "f:1: a section's line is [name]",
		"[a]\nword":                 "f:2: this line is not",
		strings.Repeat("#\n", 5001): "over the limit of 5000 lines",
		"[a]\n[a]":                  "f:2: [a] is given twice",
		"[a]\nx-y = 1\nx_y = 2":     "f:3: x_y is given twice; the first is at f:2",
	} {
		if got := fmt.Sprint(parseINI("f", text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestNoLineIsDroppedInSilence(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := "[s]\n" + proptest.Soup("\n", "\n ", "\n\t", "[t]", "a", "b", "X", "=", ": ", "%", "\nk=").Draw(t,
			"text")
		sections, err := parseINI("f", text)
		if err != nil && !strings.HasPrefix(err.Error(), "f:") ||
			err == nil && strings.Count(fmt.Sprint(sections), "X") != strings.Count(text, "X") {
			t.Fatalf("got %v, %v", sections, err)
		}
	})
}
