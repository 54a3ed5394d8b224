package units

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzParseMB(f *testing.F) {
	proptest.Seeds(f, "512", "1.5GiB", "1k", " 2 T ", "1e9", "-1", "1,5G", "99999999999999999999")
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseMB(text)
		if err != nil {
			return
		}
		// FormatMB keeps a tenth of a GiB.
		if again, err := ParseMB(FormatMB(size)); size < 0 || err != nil || max(again-size, size-again) > 52 {
			t.Errorf("%d is shown as %s, which reads as %d, %v", size, FormatMB(size), again, err)
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	proptest.Seeds(f, "90", "1h 30m", "2d12h", "4:00:00", "1 30", "36500d2562047h", "-1", "1.5d")
	f.Fuzz(func(t *testing.T, text string) {
		duration, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(duration.String()); duration < 0 || err != nil || again != duration {
			t.Errorf("%v reads back as %v, %v", duration, again, err)
		}
		if words := strings.Fields(text); len(words) > 1 && strings.Trim(text, "0123456789 ") == "" {
			t.Errorf("the numbers %q are run together as %v", words, duration)
		}
	})
}
