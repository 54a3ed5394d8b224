package top

import (
	"context"
	"math"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

func keyPress(letter rune) tea.KeyPressMsg {
	return tea.KeyPressMsg{Code: letter, Text: string(letter)}
}

// listOf has a row for each key. Its action "c" answers with that key.
func listOf(keys ...string) (s screen) {
	for _, key := range keys {
		cancel := &action{"cancel?", func(context.Context) (string, error) { return key, nil }}
		s.rows = append(s.rows, row{text: key, key: key, actions: map[string]*action{"c": cancel}})
	}
	return s
}

func TestAnActionNeedsAYesAndFollowsTheSelectedRow(t *testing.T) {
	m := &model{height: 20, screen: listOf("a", "b")}
	m.Update(keyPress('j'))
	m.Update(loadedMsg{screen: listOf("new", "a", "b")})
	m.Update(loadedMsg{generation: -1, screen: listOf("from a place that was left")})
	m.Update(keyPress('c'))
	if _, act := m.Update(keyPress('n')); act != nil {
		t.Error("it acts on a no")
	}
	m.Update(keyPress('c'))
	if _, act := m.Update(keyPress('y')); act == nil || act() != outcomeMsg("b") {
		t.Error("it does not act on the row that was selected")
	}
}

func TestTablesAlignWideCharactersAndEscapeControls(t *testing.T) {
	lines := table([][]string{{"JOB", "STATE", ""}, {"日本語", "FAILED", "\a"}, {"a", "RUNNING", "x"}})
	const want = "JOB     STATE    \n日本語  failed   \\a\na       running  x"
	if got := ansi.Strip(strings.Join(lines, "\n")); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestSparklines(t *testing.T) {
	for want, values := range map[string][]float64{
		"":     {math.NaN()},
		"▁▁":   {3, 3},
		"▁!█":  {-math.MaxFloat64, math.Inf(1), math.MaxFloat64},
		"▂▄▆█": {0, 1, 2, 3, 4, 5, 6, 7},
	} {
		if got := sparkline(values, 4); got != want {
			t.Errorf("%v: got %s, want %s", values, got, want)
		}
	}
}
