package methodspec

import (
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzSettingsStayWithinTheirBounds(f *testing.F) {
	proptest.Seeds(f, "m", "m:count=3,share=0.5", "m:count=1.5", "m:share=NaN", "m:count=1e9", "m:cuont=1", "n:")
	methods := map[string]Method[map[string]float64]{"m": {
		Settings: map[string]Setting{"count": {Default: 10, Min: 1}, "share": {Default: 0.25}},
		Make:     func(values map[string]float64) map[string]float64 { return values },
	}}
	f.Fuzz(func(t *testing.T, text string) {
		values, err := Make("strategy", text, methods)
		if count := values["count"]; err == nil && !(len(values) == 2 && count >= 1 && count == float64(int32(count)) &&
			values["share"] >= 0 && values["share"] <= 1e6) {
			t.Errorf("got %v", values)
		}
	})
}
