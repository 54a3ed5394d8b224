package strategy

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
)

const (
	cube = `{"x": {"_type": "uniform", "_value": [0, 1]}, "y": {"_type": "uniform", "_value": [0, 1]}, "k": ` +
		`{"_type": "choice", "_value": ["p", "q", "r"]}}`
	// lattice has 400 points, and huge more than could be gone through.
	lattice = `{"x": {"_type": "quniform", "_value": [0.05, 1, 0.05]}, "y": {"_type": "quniform", "_value": [0.05, ` +
		`1, 0.05]}}`
	huge = `{"x": {"_type": "randint", "_value": [0, 1000000]}, "y": {"_type": "randint", "_value": [0, 1000000]}}`
)

func xy(params string) (x, y float64) { return gjson.Get(params, "x").Num, gjson.Get(params, "y").Num }

func dip(params string) float64 {
	x, y := xy(params)
	return math.Hypot(x-0.3, y-0.6)
}

func TestFailuresAreBlamedOnTheirParamsOnlyWhereAllFail(t *testing.T) {
	t.Parallel()
	for name, fails := range map[string]func(x, y float64, k string) bool{
		"nowhere":   func(float64, float64, string) bool { return false },
		"a side":    func(x, _ float64, _ string) bool { return x > 0.7 },
		"an option": func(_, _ float64, k string) bool { return k == "r" },
		"a corner":  func(x, y float64, _ string) bool { return x > 0.5 && y < 0.5 },
	} {
		for _, rate := range []float64{0, 0.25} {
			s, random := searcher(t, "random", cube, 1), rand.New(rand.NewPCG(1, 2))
			doomed := func(params string) bool { x, y := xy(params); return fails(x, y, gjson.Get(params, "k").Str) }
			play(t, s, 200, 1, func(params string) []float64 {
				if random.Float64() < rate || doomed(params) {
					return nil
				}
				return []float64{0}
			})
			informative, flaky := s.splitFailures(s.trainingSet())
			missed := slices.DeleteFunc(flaky, func(t *trial) bool { return !doomed(t.params) })
			framed := slices.DeleteFunc(informative, func(t *trial) bool { return t.losses != nil || doomed(t.params) })
			if len(missed) > 3 || len(framed) > 3 {
				t.Errorf("%s, at a rate of %v: %d are excused in error, and %d blamed", name, rate, len(missed),
					len(framed))
			}
		}
	}
}

var learners = map[string]int{"surrogate": 50, "tpe": 100, "evolution": 200, "policy": 200}

func TestTheMethodsKeepTheirLeadAmongRandomFailuresAndAvoidWhatAlwaysFails(t *testing.T) {
	t.Parallel()
	const seeds = 8
	measure := func(name string, count int) (regret, doomedShare float64) {
		for seed := range uint64(seeds) {
			random, least := rand.New(rand.NewPCG(seed, 7)), math.Inf(1)
			tried := play(t, searcher(t, name, mixed, seed), count, 1, func(params string) []float64 {
				if x, _ := xy(params); random.Float64() < 0.25 || x > 2 || bowl(params) == nil {
					return nil
				}
				least = min(least, bowl(params)[0])
				return bowl(params)
			})
			for _, params := range tried[count/2:] {
				if x, _ := xy(params); x > 2 {
					doomedShare += 2.0 / float64(count*seeds)
				}
			}
			regret += least / seeds
		}
		return regret, doomedShare
	}
	for name, count := range learners {
		chance, _ := measure("random", count)
		regret, doomedShare := measure(name, count)
		if regret > chance/2 || doomedShare > 0.15 {
			t.Errorf("%s has a regret of %v, against %v by chance, and %v of its late trials are doomed", name, regret,
				chance, doomedShare)
		}
	}
}

func TestTheSurrogateRunsAgainWhatHasCrashedByChance(t *testing.T) {
	t.Parallel()
	random, tries := rand.New(rand.NewPCG(1, 2)), 0
	play(t, searcher(t, "surrogate", lattice, 1), 60, 1, func(params string) []float64 {
		if dip(params) < 1e-9 {
			tries++
			if tries == 1 {
				return nil
			}
		} else if random.Float64() < 0.25 {
			return nil
		}
		return []float64{dip(params)}
	})
	if tries != 2 {
		t.Errorf("the best was tried %d times", tries)
	}

	// These failures are as scattered, but they come again.
	tried := play(t, searcher(t, "surrogate", lattice, 1), 100, 1, func(params string) []float64 {
		if x, y := xy(params); int(math.Round(x*20*7+y*20*3))%4 == 0 {
			return nil
		}
		return []float64{dip(params)}
	})
	if repeats := len(tried) - len(slices.Compact(slices.Sorted(slices.Values(tried)))); repeats > 2 {
		t.Errorf("%d trials were repeats", repeats)
	}
}

func TestAStoppedTrialNeverLeads(t *testing.T) {
	s := searcher(t, "random", cube, 1)
	play(t, s, 5, 1, func(params string) []float64 { return []float64{dip(params)} })
	s.Stop(play(t, s, 1, 2, nil)[0], []float64{-1})
	if leader := best(s.done, 1)[0]; leader == 5 {
		t.Error("it leads")
	}
}

// repeated runs a search with noise, and returns each configuration's draws.
func repeated(t *testing.T, s *Searcher, count int, loss func(string) float64) (draws map[string][]float64) {
	s.repeat, draws = true, map[string][]float64{}
	for len(s.begun) < count {
		s.Spent = float64(len(s.begun)) / float64(count)
		play(t, s, 1, 1, func(params string) []float64 {
			draws[params] = append(draws[params], loss(params))
			return draws[params][len(draws[params])-1:]
		})
	}
	return draws
}

func winner(draws map[string][]float64) (params string) {
	least := math.Inf(1)
	for own, losses := range draws {
		mean := 0.0
		for _, loss := range losses {
			mean += loss / float64(len(losses))
		}
		if mean < least {
			params, least = own, mean
		}
	}
	return params
}

func TestUnderRepeatTheBestMeanIsTheTrueBest(t *testing.T) {
	t.Parallel()
	for name := range learners {
		wrong := 0
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 7))
			s := searcher(t, name, `{"x": {"_type": "randint", "_value": [0, 10]}}`, seed)
			draws := repeated(t, s, 100, func(params string) float64 {
				return gjson.Get(params, "x").Num + 1.2*random.NormFloat64()
			})
			if winner(draws) != `{"x":0}` {
				wrong++
			}
		}
		if wrong > 1 {
			t.Errorf("%s is wrong in %d of 20", name, wrong)
		}
	}
}

func TestUnderRepeatTheWinnerIsKnownWellWhereNothingRepeatsByChance(t *testing.T) {
	t.Parallel()
	for name := range learners {
		for seed := range uint64(3) {
			random := rand.New(rand.NewPCG(seed, 7))
			draws := repeated(t, searcher(t, name, cube, seed), 80, func(params string) float64 {
				return dip(params) + 0.1*random.NormFloat64()
			})
			if count := len(draws[winner(draws)]); count < 4 {
				t.Errorf("%s's winner has %d draws", name, count)
			}
		}
		if draws := repeated(t, searcher(t, name, cube, 1), 80, dip); len(draws) != 80-minRepeats {
			t.Errorf("with no noise, %s tries only %d", name, len(draws))
		}
	}
}

func TestAResumeGoesOnAlikeWithNoiseAndFailures(t *testing.T) {
	t.Parallel()
	for name := range learners {
		for text, repeat := range map[string]bool{cube: true, lattice: false} {
			for _, known := range []int{50, 290} {
				whole, resumed, random := searcher(t, name, text, 1), searcher(t, name, text,
					1), rand.New(rand.NewPCG(1, 2))
				whole.repeat, resumed.repeat = repeat, repeat
				outcome := func(params string) (losses []float64) {
					if random.Float64() > 0.25 {
						losses = []float64{dip(params) + 0.1*random.NormFloat64()}
					}
					resumed.Begin(params)
					resumed.End(params, losses)
					return losses
				}
				for _, params := range play(t, searcher(t, "random", text, 2), known-12, 999, nil) {
					whole.Begin(params)
					whole.End(params, outcome(params))
				}
				play(t, whole, 12, 1, outcome)
				if want, got := play(t, whole, 3, 9, nil), play(t, resumed, 3, 9, nil); !slices.Equal(got, want) {
					t.Errorf("%s after %d gives\n%v\nwant\n%v", name, known, got, want)
				}
			}
		}
	}
}

func TestChanceAndTheGridProposeAlikeAtAnyConcurrency(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"random", "grid"} {
		for _, text := range []string{mixed, small} {
			for _, repeat := range slices.Compact([]bool{false, name == "random"}) {
				with := func(slots int, losses func(string) []float64) []string {
					s := searcher(t, name, text, 1)
					s.repeat, s.Spent = repeat, 1-1/float64(slots)
					return play(t, s, 80, slots, losses)
				}
				if !slices.Equal(with(1, bowl), with(7, func(string) []float64 { return nil })) {
					t.Errorf("%s differs, with repeat %v", name, repeat)
				}
			}
		}
	}
}

func TestConstraintsThatNothingMeetsAreNamed(t *testing.T) {
	eachMethod(t, func(t *testing.T, name string) {
		for _, text := range []string{cube, lattice, huge} {
			synctest.Test(t, func(t *testing.T) {
				s, asked := searcher(t, name, text, 1), 0
				s.space.Require(func(string) (string, error) {
					asked++
					time.Sleep(10 * time.Millisecond)
					return "", nil
				})
				if err := s.space.Constrain("x < 0"); err != nil {
					t.Fatal(err)
				}
				if _, err := s.Propose(t.Context()); !errors.Is(err, ErrUnmet) ||
					!strings.Contains(err.Error(), `"x < 0" refused`) || asked > minRefusals {
					t.Errorf("after %d it gives %v", asked, err)
				}
			})
		}
	})
}

func TestAnInterruptStopsAProposal(t *testing.T) {
	eachMethod(t, func(t *testing.T, name string) {
		s, asked := searcher(t, name, cube, 1), 0
		play(t, s, 25, 1, bowl)
		ctx, cancel := context.WithCancel(t.Context())
		s.space.Require(func(string) (string, error) {
			asked++
			cancel()
			return "this", nil
		})
		if _, err := s.Propose(ctx); !errors.Is(err, context.Canceled) || asked != 1 {
			t.Errorf("after %d it gives %v", asked, err)
		}
	})
}

func TestConstraintsThatDrawsHardlyMeetAreSearchedFromAFirstTrial(t *testing.T) {
	t.Parallel()
	s := searcher(t, "random", cube, 1)
	s.space.Require(func(params string) (unmet string, _ error) {
		if x, y := xy(params); x != 0.5 || y > 0.5 {
			unmet = "the line"
		}
		return unmet, nil
	})
	s.Begin(`{"x":0.5,"y":0.1,"k":"p"}`)
	if len(play(t, s, 1, 9, nil)) != 1 {
		t.Error("the space counts as used up")
	}
}
