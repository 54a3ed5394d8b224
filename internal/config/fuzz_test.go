package config

import (
	"fmt"
	"strings"
	"testing"
)

// FuzzINI checks that an error names a line, and that what is read survives being written out again.
func FuzzINI(f *testing.F) {
	for _, seed := range []string{
		"[a] ; c\nk = v\nt: 4:00\n", "[a]\n  k =\n    1,\n\n    2\n j = 5%% 6%", "k = v", "[a]\n[a]",
		"[]\n\u00a0k=\n \n",
	} {
		f.Add(seed)
	}
	write := func(sections []section) string {
		var text strings.Builder
		for _, s := range sections {
			fmt.Fprintf(&text, "[%s]\n", s.name)
			for _, e := range s.entries {
				fmt.Fprintf(&text, "%s = %s\n", e.key, strings.ReplaceAll(e.value, "\n", "\n "))
			}
		}
		return strings.ReplaceAll(text.String(), "%", "%%")
	}
	f.Fuzz(func(t *testing.T, text string) {
		sections, err := parseINI("f", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f:") {
				t.Fatalf("no place in %q", err)
			}
			return
		}
		for _, s := range sections {
			s.warnings()
		}
		if again, err := parseINI("f", write(sections)); err != nil || write(again) != write(sections) {
			t.Fatalf("%q became %q, %v", write(sections), write(again), err)
		}
	})
}
