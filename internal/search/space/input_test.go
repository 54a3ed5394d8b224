package space

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzEachDrawIsInItsSpace(f *testing.F) {
	proptest.Seeds(f, lone("uniform", "0, 1"), lone("qloguniform", "1, 1000, 0.1"), lone("qnormal", "0, 1, 2"),
		lone("randint", "-5, 5"), lone("qlognormal", "0, 1, 0.5"),
		`{"o": {"_type": "choice", "_value": [[1, {"a": null}], {"_name": "a", "k": 1}, {"_name": "b", "m": `+
			`{"_type": "quniform", "_value": [2, 10, 5]}}]}}`,
		`{"a": {"_type": "choice", "_value": [1, "b"]}, "b": {"_type": "loguniform", "_value": [1e-5, 1]}, "_when": `+
			`{"b": [{"a": [1]}]}, "_constraints": ["b < 1"]}`,
		"x:\n  _type: choice\n  _value: [1e-3, é]\n", lone("choice",
			strings.Repeat("[", 150)+`""`+strings.Repeat("]", 150)))
	f.Fuzz(func(t *testing.T, text string) {
		data, err := Read(proptest.File(t, "space.json", text))
		if err != nil {
			if !strings.Contains(err.Error(), "space.json") {
				t.Error("the file is not named:", err)
			}
			return
		}
		s, random := parse(t, string(data)), rand.New(rand.NewPCG(1, 2))
		for range 10 {
			params := s.Render(s.Sample(random))
			if !json.Valid([]byte(params)) {
				t.Fatalf("%s is not JSON", params)
			}
			if _, err := s.Locate(params); err != nil {
				t.Fatalf("%s: %v", params, err)
			}
		}
	})
}

func FuzzAConstraintAndItsNegationDisagree(f *testing.F) {
	proptest.Seeds(f, "width % heads == 0", `act in ["relu", "gelu"] and not (width > 4)`, "width // 2",
		"act == None or True", `$env["act"] == 'x'`, "width / (heads - 2) > 1", "depth > 1")
	const text = `{"width": {"_type": "randint", "_value": [1, 9]}, "heads": {"_type": "randint", "_value": [1, 4]}, ` +
		`"act": {"_type": "choice", "_value": ["relu", "x"]}}`
	const params = `{"width":6,"heads":2,"act":"relu"}`
	f.Fuzz(func(t *testing.T, expression string) {
		plain, negated := parse(t, text), parse(t, text)
		if err := plain.Constrain(expression); err != nil {
			if strings.Contains(err.Error(), "\n") || !strings.HasPrefix(err.Error(), "the constraint") {
				t.Errorf("the refusal is %q", err)
			}
			return
		}
		unmet, err := plain.Unmet(params)
		if err != nil || negated.Constrain("!("+expression+")") != nil {
			return
		}
		if opposite, err := negated.Unmet(params); err == nil && (opposite == "") == (unmet == "") {
			t.Errorf("they give %q and %q", unmet, opposite)
		}
	})
}

func TestASpaceBeyondTheLimitsIsRefused(t *testing.T) {
	for want, text := range map[string]string{
		"beyond the limit of 200 levels": lone("choice", strings.Repeat("[", 5000)+strings.Repeat("]", 5000)),
		"1001 constraints, over the limit of 1000": `{"x": {"_type": "uniform", "_value": [0, 1]}, "_constraints": [` +
			strings.Repeat(`"x > 0", `, 1000) + `"x > 0"]}`,
		"over the limit of 1 MiB": lone("choice", strings.Repeat("1, ", 1<<19)+"1"),
	} {
		if _, err := Read(proptest.File(t, "space.json", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %s", err, want)
		}
	}
}
