package stopper

import (
	"math"
	"slices"
	"testing"
)

// stopsAt plays the curves in turn, and returns the step at which each is stopped, or 0.
func stopsAt(t *testing.T, recipe string, curves ...[]float64) (steps []int) {
	s, err := New(recipe)
	if err != nil {
		t.Fatal(err)
	}
	for trial, curve := range curves {
		steps = append(steps, 0)
		for step := 1; step <= len(curve) && steps[trial] == 0; step++ {
			if s.Judge(trial, curve[:step]) {
				steps[trial] = step
			}
		}
		if steps[trial] == 0 {
			s.Finished(curve)
		}
	}
	return steps
}

func TestMedian(t *testing.T) {
	got := stopsAt(t, "median:trials=2,grace=2",
		[]float64{4, 2, 0},          // its means are 4, 3, 2
		[]float64{8, 6, 4},          // 8, 7, 6, and too few have finished to judge it
		[]float64{9, 7.5, 0},        // spared at step 1, and then worse than the more lenient mean
		[]float64{6.5, 9, 9},        // its best so far counts
		[]float64{9, math.NaN(), 0}, //
		[]float64{9, 7, 6, 99},      // a tie goes on, and nothing has come as far as step 4
	)
	if want := []int{0, 0, 2, 3, 2, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASHA(t *testing.T) {
	flat := func(loss float64) []float64 { return slices.Repeat([]float64{loss}, 9) }
	got := stopsAt(t, "asha:grace=2,factor=2", flat(5), flat(6), flat(5.5), flat(1), flat(5), []float64{9, 0, 9, 0, 9, 9, 9, 9, 9}, flat(math.NaN()))
	if want := []int{0, 2, 4, 0, 0, 8, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
