package yamldoc

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzADocumentIsJSONOrNamesItsFile(f *testing.F) {
	proptest.Seeds(f, "a: [1e-3, .5, 1_000, yes, '1', ~, 0x1f]\nb: &b {c: 1}\nd: {<<: *b, e: \"x\"}",
		`{"a": [1, -2.50, "x\n", null, true, {}]}`,
		"a: &a [*a]", "[+Inf, .inf, +1, 007, 1., 0x1.8p1]", "[!!bool maybe, !!int '[', !!int '\"a\"']",
		"a: 1\n---\nb: 2", "? [a]\n: b")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := Parse("file.yaml", text)
		var data []byte
		if err == nil {
			data, err = root.JSON()
		}
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file.yaml") {
				t.Error("the file is not named:", err)
			}
			return
		} else if !json.Valid(data) {
			t.Fatalf("%s is not JSON", data)
		}
		// YAML takes some characters beyond ASCII for line ends.
		var got, want any
		if json.Unmarshal([]byte(text), &want) == nil && len(text) == utf8.RuneCountInString(text) &&
			(json.Unmarshal(data, &got) != nil || !reflect.DeepEqual(got, want)) {
			t.Errorf("JSON is read as %s", data)
		}
	})
}

func TestScalarsKeepTheirTypes(t *testing.T) {
	root, err := Parse("file", "[1., +2, .5, 1_000, 1e-3, 007, +Inf, True, no, !!bool maybe]")
	if err != nil {
		t.Fatal(err)
	}
	if data, err := root.JSON(); string(data) != `[1.0,2,0.5,1000,1e-3,"007","+Inf",true,false,"maybe"]` {
		t.Errorf("got %s, %v", data, err)
	}
}

func TestADocumentBeyondTheLimitsIsRefused(t *testing.T) {
	multiply := func(first, next string) string {
		text := "a0: &a0 " + first + "\n"
		for i := range 40 {
			text += fmt.Sprintf("a%d: &a%[1]d %s\n", i+1, strings.ReplaceAll(next, "*", fmt.Sprint("*a", i)))
		}
		return text
	}
	for name, c := range map[string]struct{ text, want string }{
		"lists":  {multiply("x", "[*, *, *]"), "over the limit of 1000000 values"},
		"merges": {multiply("{x: 1}", "{<<: [*, *]}"), "over the limit of 1000000 values"},
		"one long text": {
			"a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 100) + "]", "or 16 MiB",
		},
		"a loop":   {"a: &a [*a]", "its aliases never end"},
		"brackets": {strings.Repeat("[", 201) + "1" + strings.Repeat("]", 201), "beyond the limit of 200 levels"},
	} {
		if _, err := Parse("file", c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := Parse("file", strings.Repeat("[", 200)+"1"+strings.Repeat("]", 200)); err != nil {
		t.Error(err)
	}
}

func TestASyntaxErrorNamesItsLikelyCause(t *testing.T) {
	for text, want := range map[string]string{
		"a:\n\tb: 1":                   "line 2 is indented with a tab",
		"a:\u00a0\n  b: 1":             "line 1 has a no-break space",
		"```yaml\na: 1\n```":           "line 1 is Markdown's",
		"// rates\n{\n  \"a\": 1\n}\n": "line 1 has a comment",
	} {
		if _, err := Parse("file", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
