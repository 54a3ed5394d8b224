package warm

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzAScanCountsOnlyOnceItHasEnded(f *testing.F) {
	proptest.Seeds(f, "torch\x1efile\x00a.py\x1eimport\x00numpy\x00True\x1elocal\x00m\x00/a\x1e"+
		"write\x00A\x00set\x001\x00a.py:1\x00False\x1eend\x1efile\x00b.py", "write\x00A\x1efile")
	f.Fuzz(func(t *testing.T, output string) {
		s, err := parseSource(output)
		records := strings.ReplaceAll("\x1e"+output+"\x1e", "\x1eend\x00", "\x1eend\x1e")
		if ended := strings.Contains(records, "\x1eend\x1e"); ended != (err == nil) {
			t.Fatal("ended:", ended, err)
		}
		if later, _ := parseSource(output + "\x1efile\x00late.py"); (len(later.files) == len(s.files)) != (err == nil) {
			t.Errorf("got %q, and then %q", s.files, later.files)
		}
	})
}

func TestRecordedLateWritesOpenAndNewerOnesAreIgnored(t *testing.T) {
	want := []Write{{Name: "OMP_NUM_THREADS", How: "set", Value: "4", Where: "train.py:3", Eager: true}}
	if got := lateWritesFile("testdata/late-writes.json").load(); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	sample, _ := os.ReadFile("testdata/late-writes.json")
	text := strings.Replace(string(sample), `"v": 1`, `"v": 2`, 1)
	newer := lateWritesFile(proptest.File(t, "late-writes.json", text))
	if got := newer.load(); got != nil {
		t.Errorf("got %+v", got)
	}
	if err := newer.add(want[0]); err != nil {
		t.Fatal(err)
	}
	if written, _ := os.ReadFile(string(newer)); string(written) != string(sample) {
		t.Errorf("it writes %s", written)
	}
}
