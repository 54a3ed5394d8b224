package suggest

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	flags := []string{"max_retries", "name", "image", "gpu"}
	many := strings.Fields("aa bb cc dd ee ff gg hh ii jj kk ll mm nn oo pp qq")
	for _, c := range []struct {
		typed string
		valid []string
		want  string
	}{
		{"Max-Retries", flags, `did you mean "max_retries"?`},
		{"retries", flags, `did you mean "max_retries"?`},
		{"iamge", flags, `did you mean "image"?`},
		{"pg", []string{"gp"}, `did you mean "gp"?`},
		{"x", flags, "choose from gpu, image, max_retries, name"},
		{"volume", flags, "choose from gpu, image, max_retries, name"},
		{"wxqqyz", many, `the nearest is "qq"`},
		{"name", nil, "none is accepted here"},
	} {
		if got := Hint(c.typed, c.valid); got != c.want {
			t.Errorf("%s: got %s, want %s", c.typed, got, c.want)
		}
	}
}
