package stopper

import (
	"math"
	"slices"
	"testing"
)

// play runs the trials in turn, and returns the number of the result at which each is stopped, or 0.
func play(t *testing.T, method string, trials ...[]Result) (stops []int) {
	s, err := New(method)
	if err != nil {
		t.Fatal(err)
	}
	for trial, results := range trials {
		stop := slices.IndexFunc(results, func(r Result) bool { return s.ShouldStop(trial, r) })
		stops = append(stops, stop+1)
		if stop < 0 {
			s.Finish(trial)
		}
	}
	return stops
}

// stopsAt plays curves that have no counters.
func stopsAt(t *testing.T, method string, curves ...[]float64) []int {
	trials := make([][]Result, len(curves))
	for i, curve := range curves {
		for _, loss := range curve {
			trials[i] = append(trials[i], Result{Losses: []float64{loss}})
		}
	}
	return play(t, method, trials...)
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
	got := stopsAt(t, "asha:grace=2,factor=2", flat(5), flat(6), flat(5.5), flat(1), flat(5),
		[]float64{9, 0, 9, 0, 9, 9, 9, 9, 9}, flat(math.NaN()))
	if want := []int{0, 2, 4, 0, 0, 8, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// A counter says what a result is labelled with, after that many steps. An epoch has 20.
type counter func(steps int) Result

var counters = map[string]counter{
	"steps from 1":     func(n int) Result { return Result{Step: new(float64(n))} },
	"steps from 0":     func(n int) Result { return Result{Step: new(float64(n - 1))} },
	"epochs and steps": func(n int) Result { return Result{Epoch: new(float64((n - 1) / 20)), Step: new(float64(n))} },
	"steps that wrap": func(n int) Result {
		return Result{Epoch: new(float64((n - 1) / 20)), Step: new(float64((n - 1) % 20))}
	},
	"parts of an epoch": func(n int) Result { return Result{Epoch: new(float64(n) / 200), Step: new(float64(n))} },
	"epochs alone":      func(n int) Result { return Result{Epoch: new(float64((n - 1) / 20))} },
}

// falling returns a trial of 100 steps, whose loss falls towards floor.
func (c counter) falling(floor float64, every int) (results []Result) {
	for n := every; n <= 100; n += every {
		r := c(n)
		r.Losses = []float64{floor + 10/float64(n)}
		results = append(results, r)
	}
	return results
}

func TestTrialsThatReportAtDifferentIntervalsAreComparedAtEqualSteps(t *testing.T) {
	for _, method := range []string{"asha", "median:trials=1"} {
		for name, c := range counters {
			for _, every := range [][2]int{{10, 1}, {1, 10}, {4, 5}, {20, 2}, {2, 20}} {
				if name == "epochs alone" && every[0] == 20 {
					continue // nothing tells the first of an epoch's results from its only one
				}
				first := c.falling(1, every[0])
				for floor, stopped := range map[float64]bool{0.99: false, 1: false, 4: true} {
					if got := play(t, method, first, c.falling(floor, every[1]))[1]; got > 0 != stopped {
						t.Errorf("%s, %s, every %v: with a floor of %v it is stopped at %d", method, name, every, floor,
							got)
					}
				}
			}
		}
	}
}

func TestGraceCountsSteps(t *testing.T) {
	for _, method := range []string{"asha:grace=30", "median:grace=30,trials=1"} {
		for _, name := range []string{"steps from 0", "steps from 1"} {
			c := counters[name]
			if got := play(t, method, c.falling(1, 1), c.falling(4, 1), c.falling(4, 10)); !slices.Equal(got,
				[]int{0, 30, 3}) {
				t.Errorf("%s, %s: got %v", method, name, got)
			}
		}
	}
}

func TestResultsThatComeOnceAnEpochAreComparedByEpoch(t *testing.T) {
	trial := func(floor, stepsInEpoch float64) (results []Result) {
		for epoch := 1.0; epoch <= 9; epoch++ {
			results = append(results, Result{
				Epoch: new(epoch), Step: new(epoch * stepsInEpoch), Losses: []float64{floor + 1/epoch},
			})
		}
		return results
	}
	if got := play(t, "asha", trial(1, 10), trial(0.99, 100), trial(1.1, 100), trial(1.1, 5)); !slices.Equal(got,
		[]int{0, 0, 1, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyATrialThatIsBeatenInEveryObjectiveIsStopped(t *testing.T) {
	flat := func(losses ...float64) []Result { return slices.Repeat([]Result{{Losses: losses}}, 3) }
	for _, method := range []string{"asha", "median"} {
		got := play(t, method, flat(1, 9), flat(2, 8), flat(8, 2), flat(9, 1), flat(7, 7), flat(99, 0), flat(10, 10))
		if !slices.Equal(got, []int{0, 0, 0, 0, 0, 0, 1}) {
			t.Errorf("%s: got %v", method, got)
		}
	}
}
