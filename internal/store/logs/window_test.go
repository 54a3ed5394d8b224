package logs

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func drawLog(t *rapid.T, dir string, longest int) (File, []string) {
	lines := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat("x", rapid.IntRange(0, longest).Draw(t, "length")) +
			rapid.SampledFrom([]string{"", "Loss", "loss é", "NaN"}).Draw(t, "word")
	}), 1, 40).Draw(t, "lines")
	lines[len(lines)-1] += "."
	file := File{Path: filepath.Join(dir, "log")}
	err := os.WriteFile(file.Path,
		[]byte(strings.Join(lines, "\n")+rapid.SampledFrom([]string{"", "\n"}).Draw(t, "end")), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return file, lines
}

func texts(lines []Line) (all []string) {
	for _, line := range lines {
		all = append(all, line.Text)
	}
	return all
}

func TestWindowsCoverALogOnceInEitherDirection(t *testing.T) {
	dir := t.TempDir()
	proptest.Check(t, func(t *rapid.T) {
		longest := rapid.SampledFrom([]int{WindowBytes / 3, 3 * WindowBytes}).Draw(t, "longest")
		file, lines := drawLog(t, dir, longest)
		var forward, backward []Line
		for offset, moved := int64(0), true; moved; {
			w, _ := file.After(offset)
			forward = append(slices.DeleteFunc(forward, func(line Line) bool { return line.Offset >= offset }),
				w.Lines...)
			offset, moved = w.End, w.End > offset
		}
		for offset := int64(math.MaxInt64); offset > 0; {
			w, _ := file.Before(offset)
			backward, offset = append(w.Lines, backward...), w.Start
		}
		for _, got := range [][]string{texts(forward), texts(backward)} {
			if strings.Join(got, "") != strings.Join(lines, "") || longest < WindowBytes && !slices.Equal(got, lines) {
				t.Fatalf("got %d lines of %d", len(got), len(lines))
			}
		}
	})
}

func TestFindMeetsEachMatchingLine(t *testing.T) {
	dir := t.TempDir()
	proptest.Check(t, func(t *rapid.T) {
		file, lines := drawLog(t, dir, findBytes/8)
		for text, words := range map[string][]string{"loss": {"Loss", "loss"}, "Loss": {"Loss"}, "é": {"é"}} {
			want := slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
				return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) })
			})
			var got []Line
			for finder, offset := (&Finder{Text: text}), int64(0); offset >= 0; {
				var more []Line
				more, offset, _ = finder.Find(file, offset, 2)
				got = append(got, more...)
			}
			if !slices.EqualFunc(want, texts(got), strings.HasSuffix) {
				t.Fatalf("%q: got %d lines, want %d", text, len(got), len(want))
			}
		}
	})
}

func TestALineIsAsATerminalLeavesIt(t *testing.T) {
	got := fmt.Sprint(windowOf([]byte("10%\r\x1b[32m90%\x1b[0m\r\n\ta\x00\xff"), 0, 0).Lines)
	if got != "[{0 90%} {18     a\\x00\uFFFD}]" {
		t.Error(got)
	}
}

func TestALongProgressBarIsOneLine(t *testing.T) {
	bar := strings.Repeat("\r 50% |####    |", WindowBytes)
	file := File{Path: filepath.Join(t.TempDir(), "log")}
	if err := os.WriteFile(file.Path, []byte("warning\n"+bar+"\rdone\nnext\n"+bar+"\rnow"), 0o600); err != nil {
		t.Fatal(err)
	}
	tail, _ := file.Before(math.MaxInt64)
	first, _ := file.After(int64(len("warning\n")))
	got := fmt.Sprint(texts(tail.Lines), texts(first.Lines))
	if got != "[warning done next now] [done]" || tail.End != tail.Lines[3].Offset ||
		first.End != tail.Lines[2].Offset {
		t.Errorf("got %s, from %+v and %+v", got, tail, first)
	}
}
