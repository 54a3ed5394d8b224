package table

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzEachRowIsInTheTablesSpace(f *testing.F) {
	proptest.Seeds(f, "a,b,y,curve,duration\n0.1,relu,1.5,\"[1, nan]\",2\n007,'=x,,,\n",
		"Title;;\r\na;b;y\r\n0,1;é;1,5\r\nTotal;;1,5\r\n", "a\tb\ty\n.1\t[1]\t-2e3\n",
		`{"a": 1, "b": {"c": [1]}, "y": [1, 2]}`+"\n"+`{"a": NaN, "y": "3"}`,
		`{"x": {"a": "|none~0|+|skip~0|conv~1|", "b": 1, "y": 1}}`, `{"01": {"mean_acc": 1}, "10": {"mean_acc": 2}}`,
		`{"trials": [{"id": 0, "state": "trained", "params": {"a": 1}, "score": [1, 2]}]}`,
		"id,state,a,score,duration,curve,cause\n0,trained,1,2,3,[],\n",
		`{"hyperparams": {"a": 1}, "perplexity_curve": [2], "perplexity_optimal": 2}`+"\n"+
			`{"hyperparams": {"b": 1}, "perplexity_optimal": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		path := proptest.File(t, "table", text)
		table, err := Load(Source{Path: path, Params: []string{"a", "b"}}, []string{"y"})
		if err != nil {
			table, err = Load(Source{Path: path}, nil)
			if err != nil {
				return
			}
		}
		data := table.Space()
		if !json.Valid(data) {
			t.Fatalf("its space is %s", data)
		}
		s, err := space.Parse(data)
		if err != nil || table.Restrict(s) != nil {
			return // a cell may hold what a space takes for its own, such as a "_name"
		}
		for random, i := rand.New(rand.NewPCG(1, 2)), 0; i < 10; i++ {
			params := s.Render(s.Sample(random))
			if row, err := table.Find(params); err != nil || math.IsNaN(row.Scores[0]) ||
				math.IsInf(row.Scores[0], 0) || row.Curve != "" && !json.Valid([]byte(row.Curve)) {
				t.Fatalf("%s has %+v, %v", params, row, err)
			}
		}
	})
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const want = `{"lr":0.1,"act":"relu"} [-1.5]` + "\n" + `{"lr":0.5,"act":"mean"} [3]`
	for name, c := range map[string]struct{ text, note string }{
		"capitals":          {text: "Run 7, March\nLR;Act;LOSS\n0,1;relu;-1,5\n0,5;mean;3\n"},
		"a bracketed title": {text: "[Results]\nlr,act,loss\n0.1,relu,-1.5\n0.5,mean,3\n"},
		"Excel's hint":      {text: "sep=;\r\nlr;act;loss\r\n0,1;relu;-1,5\r\n0,5;mean;3\r\n"},
		"a typeset minus":   {text: "lr,act,loss\n0.1,relu,\u22121.5\n0.5,mean,3\n"},
		"mean as a value":   {text: "act,lr,loss\nrelu,0.1,-1.5\nmean,0.5,3\n"},
		"a total": {
			"act,lr,loss\nrelu,0.1,-1.5\nmean,0.5,3\nTotal,0.6,1.5\n",
			`t.csv:4: the row "Total" is taken for a summary, and left out`,
		},
		"an average": {
			"lr,act,loss\n0.1,relu,-1.5\n0.5,mean,3\n\nAverage:,,0.75\n",
			`t.csv:5: the row "Average:" is taken for a summary, and left out`,
		},
	} {
		table, err := load(t, Source{Params: []string{"lr", "act"}}, []string{"loss"}, "t.csv", c.text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := describeAll(t, table); got != want || strings.Join(table.Notes, "\n") != c.note {
			t.Errorf("%s gives\n%s\n%q", name, got, table.Notes)
		}
	}
}

func TestASpoiledNumberIsNamedAndAWordIsNot(t *testing.T) {
	for cell, notes := range map[string]int{"#DIV/0!": 1, "about 3": 1, "０．１": 1, `"1,024"`: 1, "auto": 0} {
		table, err := load(t, Source{Params: []string{"x"}}, []string{"y"}, "t.csv", "x,y\n1,1\n"+cell+",2\n3,3\n")
		if err != nil || len(table.Notes) != notes ||
			notes > 0 && !strings.HasPrefix(table.Notes[0], `t.csv:3: parameter "x" is mostly numbers`) {
			t.Errorf("%s: %+v, %v", cell, table, err)
		}
	}
}

func TestWhatIsAmbiguousOrBeyondTheLimitsIsRefused(t *testing.T) {
	for want, file := range map[string][]string{
		`has no column "loss"`:             {"t.csv", "x,LOSS,Loss\n1,2,3\n"},
		"t.json:1: this is not valid JSON": {"t.json", "// results\n[{\"x\": 1, \"loss\": 2}]"},
		`t.json:1: "x": it is nested beyond`: {
			"t.json", `[{"loss": 1, "x": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + "}]",
		},
		"a curve is a list of numbers": {"t.csv", "x,loss,curve\n1,1,[1]\n2,2," + strings.Repeat("[", 1<<20)},
	} {
		if _, err := load(t, Source{Params: []string{"x"}}, []string{"loss"}, file...); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %s", err, want)
		}
	}
	full := sheet{path: "t.csv", columns: make([]string, maxColumns), records: make([]record, maxCells/maxColumns-1)}
	if full.take(record{}) != nil || full.take(record{}) == nil {
		t.Error("the limit on cells falls elsewhere")
	}
}
