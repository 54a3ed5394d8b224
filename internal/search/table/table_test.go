package table

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

// load takes the files as names and contents in turn, and reads the first.
func load(t *testing.T, source Source, metrics []string, files ...string) (*Table, error) {
	t.Chdir(t.TempDir())
	for file := range slices.Chunk(files, 2) {
		if err := os.WriteFile(file[0], []byte(file[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	source.Path = filepath.Clean(files[0])
	return Load(source, metrics)
}

// describeAll lists every point of the table's space, with its row.
func describeAll(t *testing.T, table *Table) string {
	t.Helper()
	s, err := space.Parse(table.Space())
	if err == nil {
		err = table.Restrict(s)
	}
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for grid, i := s.Grid(0), uint64(0); i < uint64(grid.Size); i++ {
		params := s.Render(grid.At(i))
		row, err := table.Find(params)
		if err != nil {
			t.Fatalf("%s: %v", params, err)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(params, " ", row.Scores, " ", row.Curve)))
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}

func TestEveryFormatGivesTheSameTable(t *testing.T) {
	const want = `{"lr":0.1,"act":"relu"} [1.5]` + "\n" + `{"lr":0.5,"act":"é"} [3]`
	for name, text := range map[string]string{
		"commas":          "lr,act,loss\n0.1,relu,1.5\n0.5,é,3\n0.1,é,\n",
		"tabs":            "lr\tact\tloss\n.1\trelu\t1.5\n0.5\té\t3\n0.5\trelu\tNaN\n",
		"a spreadsheet's": "\ufeffResults, March;;\r\n\r\nlr;act;loss;\r\n0,1;relu;1,5;\r\n;;;\r\n0,5; \"é\";3;\r\n",
		"an index":        ",lr,act,loss\n0,0.1,relu,1\n1,0.5,é,3\n2,0.10,relu,2\n",
		"JSON lines": "{\"lr\": 0.1, \"act\": \"relu\", \"loss\": [1, 2]}\n\n{\"act\": \"é\", \"lr\": 0.5, " +
			"\"loss\": 3}\n{\"lr\": 1, \"act\": \"NaN\", \"loss\": NaN}",
		"an array": `[{"lr": 0.1, "act": "relu", "loss": 1.5}, {"lr": 0.5, "act": "é", "loss": "3"}, {"lr": 7}]`,
	} {
		table, err := load(t, Source{Params: []string{"lr", "act"}}, []string{"loss"}, "t", text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := describeAll(t, table); got != want {
			t.Errorf("%s gives\n%s", name, got)
		}
	}
}

func TestKnownLayouts(t *testing.T) {
	for _, c := range []struct {
		files   []string
		metrics []string
		where   map[string]string
		want    string
	}{
		{
			files: []string{
				"macro.json", `{"01": {"test_acc": [1, 2], "mean_acc": 1.5}, "20": {"test_acc": [3, 4], ` +
					`"mean_acc": 3.5}}`,
			},
			want: `{"layer0":"0","layer1":"1"} [1.5]` + "\n" + `{"layer0":"2","layer1":"0"} [3.5]`,
		},
		{
			files: []string{
				"a.hyps", "4000.0\t1.0\t256.0\t1024.0\t8.0\t0.001\n", "a.evals",
				"22.5\t373.1\t14.0\t36000\t2497\t4920228\n",
			}, metrics: []string{"bleu", "gpu_time"},
			want: `{"bpe":4000,"layers":1,"embedding":256,"feed_forward":1024,"heads":8,"lr":0.001} [22.5 373.1]`,
		},
		{
			files: []string{"lc.jsonl",
				`{"dataset_name": "a", "hyperparams": {"bpe": 1}, "perplexity_curve": [9,8], "perplexity_optimal": 8}
				{"dataset_name": "b", "hyperparams": {"bpe": 1}, "perplexity_curve": [1], "perplexity_optimal": 1}
				{"dataset_name": "a", "hyperparams": {"bpe": 1}, "perplexity_curve": [7], "perplexity_optimal": 7}`},
			where: map[string]string{"dataset_name": "a"},
			want: `{"dataset_name":"a","bpe":1,"run":0} [8] [9,8]` + "\n" +
				`{"dataset_name":"a","bpe":1,"run":1} [7] [7]`,
		},
		{
			files: []string{
				"export.csv", "id,state,key,opt,opt.lr,score,params,duration,curve,cause\n" +
					"0,trained,\"\"\"12\"\"\",a,,1,7,0 days,\"[1, nan]\",\n",
			}, metrics: []string{"params"},
			want: `{"key":"12","opt":"a","opt.lr":null} [7] [1, null]`,
		},
		{
			files: []string{
				"export.json", `{"trials": [{"id": 0, "state": "trained", "params": {"a": {"b": 1}}, "score": [1, ` +
					`2], "metrics": {"params": 7}}]}`,
			}, metrics: []string{"score2", "params"},
			want: `{"a":{"b":1}} [2 7]`,
		},
		{
			files:   []string{"201.csv", "arch,acc\n|none~0|+|skip_connect~0|nor_conv_3x3~1|,90\n"},
			metrics: []string{"acc"},
			want:    `{"0_1":"none","0_2":"skip_connect","1_2":"nor_conv_3x3"} [90]`,
		},
	} {
		table, err := load(t, Source{Where: c.where}, c.metrics, c.files...)
		if err != nil {
			t.Errorf("%s: %v", c.files[0], err)
		} else if got := describeAll(t, table); got != c.want {
			t.Errorf("%s gives\n%s", c.files[0], got)
		}
	}
}

func TestBadTablesAreRefusedByLine(t *testing.T) {
	for text, want := range map[string]string{
		"a,loss\n1,2\n\n2,high\n":                        `t:4: "loss" is "high", and must be a number`,
		"a,loss\n1,2\n3\n":                               "t:3: this row has 1 cells",
		"a,loss\n1,2,5\n":                                "t:2: this row has 3 cells",
		"a\tloss\n1\t950\n2\t1,200\n":                    "t:3: the comma in 1,200",
		"a,loss\n\"1,2\n":                                "t:2: extraneous or missing",
		"a,a,loss\n1,2,3\n":                              `t:1: two columns are called "a"`,
		"a,los\n1,2\n":                                   `no column "loss"; did you mean "los"?`,
		"a,loss,curve\n1,2,0.5 0.7\n2,2,[1]\n":           `t:2: "curve" is "0.5 0.7", and a curve is a list`,
		"a,loss\n|none~0|,1\n|none~1|,2\n":               "t:3: \"|none~1|\" is not a cell",
		"a,loss\n1,\n":                                   "no row with a loss",
		"a,loss\n":                                       "t has no rows",
		"{\"a\": 1, \"loss\": 2}\n{\"a\": 1 \"loss\"}\n": "t:2: this is not valid JSON",
		"[\n{\"a\": 1, \"loss\": 2},\n7]":                "t:3: a row must be an object",
	} {
		if _, err := load(t, Source{Params: []string{"a"}}, []string{"loss"}, "t", text); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestACellIsInertAndReadsBack(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := proptest.Soup("=", "-", "@", "'", "1", "0", " ", "\t", "\r", "true", "[", "]", `"`, "a", ",",
			".").Draw(t, "text")
		cell := Cell(space.Quote(text))
		if back := gjson.Parse(cellOf(strings.TrimSpace(cell), false)); back.Type != gjson.String || back.Str != text ||
			strings.ContainsAny(cell[:1], "=+-@\t\r") {
			t.Fatalf("%q is written as %q, and read as %s", text, cell, back.Raw)
		}
	})
}
