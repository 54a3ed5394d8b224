package pycmd

import (
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzTheInterpretersOptionsReadBackAsThemselves(f *testing.F) {
	proptest.Seeds(f, "-uB -X dev -Wignore train.py -m x", "-um torch.distributed.run a",
		"--check-hash-based-pycs always -- -a.py", "-c pass", "-W", "-")
	f.Fuzz(func(t *testing.T, line string) {
		first, _ := Parse("python", strings.Split(line, " "))
		again, _ := Parse("python", append(slices.Clone(first.Options), "other.py"))
		if first.Script != "" && first.Module != "" || again.Script != "other.py" || again.Letters != first.Letters ||
			!slices.Equal(again.Options, first.Options) {
			t.Errorf("got %+v, and then %+v", first, again)
		}
	})
}
