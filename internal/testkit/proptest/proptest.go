// Package proptest runs property tests that draw the same cases every time.
package proptest

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

// Check is rapid.Check with a fixed seed. Pass -rapid.seed and -rapid.checks to explore.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if setting := flag.Lookup(name); setting.Value.String() == setting.DefValue {
			if err := setting.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}

// Soup draws text made of the given pieces, which reaches far more of a parser
// than random characters do.
func Soup(pieces ...string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		text := ""
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40).Draw(t, "pieces") {
			text += piece
		}
		return text
	})
}

// File writes a file with that name into a temporary folder of the test, and returns its path.
func File(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Seeds adds seed inputs to a fuzz target that takes one string. They also run as ordinary tests.
func Seeds(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}
