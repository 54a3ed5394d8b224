package flags

import (
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/text/keyvalue"
)

// FuzzScan checks that the words after the flags are untouched, and that each setting reads back from its Word.
func FuzzScan(f *testing.F) {
	for _, seed := range []string{
		"-j2x4 --max-retries 3 x --y", "--debug True -n=1.5 -- -x", "--env A=1 --env=B=2 --tags a;b,c", "- --", "-é1",
		"--rate",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		var options struct {
			J          string
			MaxRetries *int
			Debug      bool
			Rate       float64 `short:"n"`
			Env        map[string]string
			Ordered    []keyvalue.Pair
			Secret     []string
			Tags       CommaList
		}
		set, args := NewSet(), strings.Split(line, " ")
		if _, err := Bind(set, &options); err != nil {
			t.Fatal(err)
		}
		settings, rest, err := Scan(set, args)
		if err != nil && err.Error() == "" || !slices.Equal(rest, args[len(args)-len(rest):]) {
			t.Fatalf("got %q, %v", rest, err)
		}
		for _, setting := range settings {
			if again, _, err := Scan(set, []string{setting.Word()}); !slices.Equal(again, []Setting{setting}) {
				t.Errorf("%q became %v, %v", setting.Word(), again, err)
			}
			if err := setting.Apply(); err != nil && !strings.HasPrefix(err.Error(), Spell(setting.Flag.Name)) {
				t.Errorf("no flag is named in %q", err)
			}
		}
	})
}
