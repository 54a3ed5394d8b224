package space

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func parse(t *testing.T, text string) *Space {
	t.Helper()
	s, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func lone(kind, values string) string {
	return fmt.Sprintf(`{"x": {"_type": %q, "_value": %s}}`, kind, values)
}

const draws = 40_000

func drawn(s *Space) (values []gjson.Result) {
	random := rand.New(rand.NewPCG(1, 2))
	for range draws {
		values = append(values, gjson.Get(s.Render(s.Sample(random)), "x"))
	}
	return values
}

func TestDiscreteTypesHaveNNIsValuesAndOdds(t *testing.T) {
	for text, want := range map[string]map[string]float64{
		lone("choice", `[0.3, "cat", null, [1, 4], "cat"]`): {"0.3": 0.2, `"cat"`: 0.4, "null": 0.2, "[1,4]": 0.2},
		lone("choice", `[2.0, {"a": 1}]`):                   {"2.0": 0.5, `{"a":1}`: 0.5},
		lone("randint", "[-2, 2]"):                          {"-2": 0.25, "-1": 0.25, "0": 0.25, "1": 0.25},
		lone("uniform", "[99.9, 99.9]"):                     {"99.9": 1},
		lone("loguniform", "[1, 1]"):                        {"1.0": 1},
		lone("quniform", "[0, 10, 2.5]"): {
			"0.0": 0.125, "2.5": 0.25, "5.0": 0.25, "7.5": 0.25, "10.0": 0.125,
		},
		lone("quniform", "[2, 10, 5]"):      {"2": 0.5 / 8, "5": 5.0 / 8, "10": 2.5 / 8},
		lone("quniform", "[-5.5, -0.5, 6]"): {"-5.5": 0.5, "-0.5": 0.5},
		lone("quniform", "[0.1, 0.3, 0.1]"): {"0.1": 0.25, "0.2": 0.5, "0.3": 0.25},
		lone("qloguniform", "[1, 100, 50]"): {
			"1": math.Log(25) / math.Log(100), "50": math.Log(3) / math.Log(100),
			"100": math.Log(4.0/3) / math.Log(100),
		},
		lone("qnormal", "[0, 0.1, 1]"):     {"0": 1},
		lone("qlognormal", "[0, 0.01, 2]"): {"0": 0.5, "2": 0.5},
	} {
		got := map[string]float64{}
		for _, value := range drawn(parse(t, text)) {
			got[value.Raw] += 1.0 / draws
		}
		if !maps.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 0.01 }) {
			t.Errorf("%s gives %v, want %v", text, got, want)
		}
	}
}

func TestContinuousTypesHaveNNIsQuantiles(t *testing.T) {
	for text, want := range map[string][2]float64{ // the median, and one deviation above it
		lone("uniform", "[-1, 3]"):        {1, 2.365},
		lone("loguniform", "[0.01, 100]"): {1, 23.19},
		lone("normal", "[-1, 5]"):         {-1, 4},
		lone("lognormal", "[1, 2]"):       {math.E, math.Exp(3)},
	} {
		var values []float64
		for _, value := range drawn(parse(t, text)) {
			values = append(values, value.Num)
		}
		slices.Sort(values)
		for i, share := range []float64{0.5, 0.8413} {
			if got := values[int(share*draws)]; math.Abs(got/want[i]-1) > 0.08 {
				t.Errorf("%s: quantile %v is %v, want %v", text, share, got, want[i])
			}
		}
	}
}

func anySpace(t *rapid.T, depth int) (members []string) {
	for i := range rapid.IntRange(1, 3).Draw(t, "parameters") {
		definition := rapid.SampledFrom([]string{
			`"randint","_value":[-1,2]`, `"quniform","_value":[0.05,0.3,0.05]`, `"quniform","_value":[2,10,5]`,
			`"qloguniform","_value":[0.1,4,1]`,
			`"choice","_value":[1,1.0,"1",null]`, `"uniform","_value":[3,3]`, `"quniform","_value":[5,25,10]`, "",
		}).Draw(t, "definition")
		if definition == "" && depth < 2 {
			definition = fmt.Sprintf(`"choice","_value":["plain",{"_name":"a"},{"_name":"b","fixed":[1],%s}]`,
				strings.Join(anySpace(t, depth+2), ","))
		} else if definition == "" {
			definition = `"choice","_value":[true]`
		}
		members = append(members, fmt.Sprintf(`"p%d":{"_type":%s}`, i, definition))
	}
	return members
}

func TestTheGridHasEachPointThatCanBeDrawnOnce(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		s, err := Parse([]byte("{" + strings.Join(anySpace(t, 0), ",") + "}"))
		if err != nil {
			t.Fatal(err)
		}
		grid, all := s.Grid(0), map[string]bool{}
		if grid.Size > 300 {
			return
		}
		for i := range uint64(grid.Size) {
			all[s.Render(grid.At(i))] = true
		}
		if float64(len(all)) != grid.Size {
			t.Fatalf("%d distinct points of %v", len(all), grid.Size)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 20 {
			params := s.Render(s.Sample(random))
			if point, err := s.Locate(params); !all[params] || err != nil || s.Render(point) != params {
				t.Fatalf("%s is not on the grid, or is located at %v: %v", params, point, err)
			}
		}
	})
}

const nested = `{"width": {"_type": "quniform", "_value": [2, 12, 2]}, "max": {"_type": "randint", "_value": [1, 4]},
	"opt": {"_type": "choice", "_value": [{"_name": "adam"},
		{"_name": "sgd", "momentum": {"_type": "choice", "_value": [0, 0.9]}}]}}`

func TestConstraints(t *testing.T) {
	for expression, want := range map[string]int{
		"width % max == 0":                        (6 + 6 + 2) * 3,
		"width < 5 and opt.momentum > 1e-05":      2 * 3 * 2,
		"opt.momentum > 0":                        18 * 2,
		`opt._name == 'adam' and width ** 2 < 17`: 2 * 3,
		`$env["width"] in [2, 4] or False`:        2 * 3 * 3,
	} {
		s, got := parse(t, nested), 0
		if err := s.Constrain(expression); err != nil {
			t.Fatal(err)
		}
		for grid, i := s.Grid(0), uint64(0); i < uint64(grid.Size); i++ {
			if unmet, err := s.Unmet(s.Render(grid.At(i))); err != nil {
				t.Fatal(err)
			} else if unmet == "" {
				got++
			}
		}
		if got != want {
			t.Errorf("%s permits %d points, want %d", expression, got, want)
		}
	}
	for expression, want := range map[string]string{
		"widht > 2": `did you mean "width"`, "opt.momentun > 0": `did you mean "opt.momentum"`,
		"width >": "unexpected token", "max <= width // 8": "floor(a / b)", "not width > 8": "with the brackets",
	} {
		if err := parse(t, nested).Constrain(expression); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", expression, err, want)
		}
	}
}

func TestBadSpacesAreRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		lone("randint", "[0, 0]"):      `parameter "x": it is empty`,
		lone("randint", "[0.5, 3]"):    `parameter "x": its bounds must be whole`,
		lone("factor", "[1024, 3]"):    `parameter "x": unknown _type "factor"`,
		lone("uniform", "[2, 1]"):      `parameter "x": low, 2, is above high`,
		lone("loguniform", "[-5, -1]"): `parameter "x": low must be above 0`,
		lone("quniform", "[0, 1]"):     `parameter "x": the _value of quniform is the numbers [low, high, q]`,
		lone("quniform", "[0, 1, 0]"):  `parameter "x": q must be above 0`,
		lone("normal", "[0, 0]"):       `parameter "x": sigma must be above 0`,
		lone("lognormal", "[0, 500]"):  `parameter "x": its values would overflow`,
		lone("choice", "[]"):           `parameter "x": its _value is empty`,
		lone(
			"choice", `[{"_name": "a", "y": {"_type": "uniform", "_value": `+
				`["0", 1]}}]`): `parameter "x.y": the _value of uniform`,
		lone("choice", `[{"y": {"_type": "uniform", "_value": [0, 1]}}]`): `parameter "x": option 1 holds a parameter`,
		`{"x": [1, 2]}`: `parameter "x": it is a bare list`,
		"{\n\"x\": {\"_type\": \"uniform\",\n \"_value\": [0 1}}": "space.json:3: this is not valid JSON",
		"a: &a {_type: choice, _value: [*a]}":                     "its aliases never end",
		"{}":                                                      "no parameters",
	} {
		path := filepath.Join(t.TempDir(), "space.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestAParameterIsLeftOutUnlessOneOfItsCasesHolds(t *testing.T) {
	const choices = `{"a": {"_type": "choice", "_value": ["x", "y"]}, "b": {"_type": "choice", "_value": [1, 2]}, ` +
		`"c": {"_type": "randint", "_value": [5, 7]}, "_when": `
	s := parse(t, choices+`{"b": [{"a": ["x"]}], "c": [{"b": [2]}, {"a": ["y"]}]}}`)
	const want = `{"a":"x","b":1} {"a":"x","b":2,"c":5} {"a":"x","b":2,"c":6} {"a":"y","c":5} {"a":"y","c":6}`
	onGrid, sampled, random := map[string]bool{}, map[string]bool{}, rand.New(rand.NewPCG(1, 2))
	for grid, i := s.Grid(0), uint64(0); i < 99; i++ {
		onGrid[s.Render(grid.At(i%uint64(grid.Size)))], sampled[s.Render(s.Sample(random))] = true, true
	}
	if got := strings.Join(slices.Sorted(maps.Keys(onGrid)), " "); got != want || !maps.Equal(onGrid, sampled) {
		t.Errorf("got %s, and %v", got, sampled)
	}
	if point, err := s.Locate(`{"a": "y", "b": 2, "c": 5}`); err != nil || s.Render(point) != `{"a":"y","c":5}` {
		t.Errorf("got %v, %v", point, err)
	} else if _, err := s.Locate(`{"a": "y"}`); err == nil {
		t.Error("c is missing")
	} else if _, err := Parse([]byte(choices + `{"a": [{"b": [1]}]}}`)); err == nil {
		t.Error("b comes after a")
	}
}
