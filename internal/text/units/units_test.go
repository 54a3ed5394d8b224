package units

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func TestParseMB(t *testing.T) {
	for text, want := range map[string]int{
		"512": 512, "1.5G": 1536, "200GiB": 204800, "2 gb": 2048, "1k": 1, "1T": 1 << 20,
	} {
		if got, err := ParseMB(text); got != want || err != nil {
			t.Errorf("ParseMB(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1e3", "G", "1X", "1,5G", "99999999999999999999"} {
		if got, err := ParseMB(text); err == nil {
			t.Errorf("ParseMB(%q) = %d, want an error", text, got)
		}
	}
}

func TestEverySpellingOfADurationAgrees(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		seconds := rapid.IntRange(0, 1e7).Draw(t, "seconds")
		want := time.Duration(seconds) * time.Second
		for _, text := range []string{
			fmt.Sprint(seconds), want.String(), fmt.Sprintf("%dd%ds", seconds/86400, seconds%86400),
			fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60),
		} {
			if got, err := ParseDuration(text); got != want || err != nil {
				t.Fatalf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
			}
		}
	})
}

func TestNoTextIsANegativeDuration(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := proptest.Soup("1", "99999", "-", ".", "d", "h", "s", ":", " ").Draw(t, "text")
		if got, _ := ParseDuration(text); got < 0 {
			t.Fatalf("ParseDuration(%q) = %v", text, got)
		}
	})
}

func TestRanksAreNamedInRuns(t *testing.T) {
	for want, ranks := range map[string][]int{
		"rank 3":          {3},
		"ranks 0-2, 4, 5": {5, 4, 0, 1, 2},
		"9 ranks (0, 2, 4, 6, 8, 10, 12, 14, ...)": {0, 2, 4, 6, 8, 10, 12, 14, 16},
	} {
		if got := Ranks(ranks); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
