package pareto

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func TestFrontIsWhatNothingBeats(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		width := rapid.IntRange(1, 3).Draw(t, "objectives")
		losses := rapid.SliceOf(rapid.SliceOfN(rapid.SampledFrom([]float64{-1, 0, 1, 2}), width, width)).Draw(t,
			"losses")
		var want []int
		for i, own := range losses {
			if !slices.ContainsFunc(losses, func(other []float64) bool {
				return noWorse(other, own) && !slices.Equal(other, own)
			}) {
				want = append(want, i)
			}
		}
		losses = append(losses, nil)
		if got := Front(len(losses), func(i int) []float64 {
			return losses[i]
		}); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
