package reports

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// play runs a script of attempts separated by "|", and returns the rows that are kept. Each word is a row, as in
// "1:step=3,loss=2+c" from rank 1 with checkpoint c, or "<c" for a resume from c.
func play(t *testing.T, script string) string {
	var history History
	words := map[string]string{}
	for attempt, text := range strings.Split(script, "|") {
		for _, word := range strings.Fields(text) {
			source, record := scheduler.Source{Attempt: attempt}, Record{}
			if name, resumes := strings.CutPrefix(word, "<"); resumes {
				record.Resumed = &name
			} else {
				row, other := strings.CutPrefix(word, "1:")
				if other {
					source.Rank = 1
				}
				row, record.CheckpointName, _ = strings.Cut(row, "+")
				record.Metrics = []byte(`{"` + strings.NewReplacer("=", `":`, ",", `,"`).Replace(row) + "}")
				words[fmt.Sprint(source.Rank, string(record.Metrics))] = strings.TrimSuffix(word,
					"+"+record.CheckpointName)
			}
			for _, piece := range record.Line() { // however a stream is cut
				if err := history.Add(scheduler.Output{Source: source, Data: []byte{piece}}); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	var kept []string
	for row := range history.Effective(spec.App{}).Each() {
		kept = append(kept, words[fmt.Sprint(row.Rank, string(row.Metrics))])
	}
	return strings.Join(kept, " ")
}

func TestRowsThatAreRedoneStandOnce(t *testing.T) {
	for _, c := range [][3]string{
		{"a checkpoint", "x=1+c x=2 x=3 | <c x=4", "x=1 x=4"},
		{"an earlier attempt's", "x=1+c x=2 | <c x=3+d | <c x=4", "x=1 x=4"},
		{"an earlier job's", "<c x=1 | <c x=2", "x=2"},
		{"none to be had", "< x=1 | < x=2", "x=2"},
		{"nothing redone yet", "x=1+c x=2 | <c", "x=1 x=2"},
		{"a rank in step", "x=1+c 1:x=1 x=2 1:x=2 | <c x=3", "x=1 1:x=1 x=3"},
		{
			"a rank at its own pace", "1:step=1 1:step=2 step=2+c 1:step=3 | <c step=3",
			"1:step=1 1:step=2 step=2 step=3",
		},
		{"a counter", "step=1,x=1 step=2,x=1 step=3,x=1 | step=2,x=2", "step=1,x=1 step=2,x=2"},
		{"two series", "step=1,x=1 step=1,v=1 step=2,x=1 step=2,v=1 | step=1,v=2", "step=1,x=1 step=1,v=2"},
		{
			"within an epoch", "epoch=0,step=5 epoch=1,step=1 epoch=1,step=2 | epoch=1,step=2",
			"epoch=0,step=5 epoch=1,step=1 epoch=1,step=2",
		},
		{"a counter that wraps", "step=0 step=1 step=0 | step=0", "step=0 step=1 step=0"},
		{"a group that shrank", "step=1 1:step=1 step=2 1:step=2 | step=2", "step=1 1:step=1 step=2"},
		{"the same rows", "x=1 x=2 x=3 | x=2 x=3 x=4", "x=1 x=2 x=3 x=4"},
		{"the same heading", "n=9 x=1 | n=9 x=2", "x=1 n=9 x=2"},
		{"a validation after the save", "x=1+c v=1 | <c x=2 v=2", "x=1 v=1 x=2 v=2"},
		{"and more", "x=1+c v=1 x=2 v=2 | <c x=3", "x=1 v=1 x=3"},
		{"a validation on resuming", "x=1+c v=1 | <c v=2", "x=1 v=2"},
		{
			"a rank in step within an epoch", "epoch=0,b=1+c 1:epoch=0,b=1 1:epoch=0,b=2 | <c 1:epoch=0,b=3",
			"epoch=0,b=1 1:epoch=0,b=1 1:epoch=0,b=3",
		},
		{"no way to tell", "x=1 | x=2", "x=1 x=2"},
	} {
		if got := play(t, c[1]); got != c[2] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[2])
		}
	}
}
