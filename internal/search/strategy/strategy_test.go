package strategy

import (
	"errors"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/pareto"
	"github.com/corral-ml/corral/internal/search/space"
)

const (
	mixed = `{"x": {"_type": "uniform", "_value": [-5, 5]}, "rate": {"_type": "loguniform", "_value": [1e-4, 1]},
		"n": {"_type": "randint", "_value": [0, 40]},
		"kind": {"_type": "choice", "_value": ["a", "b", {"_name": "c", "y": {"_type": "normal", "_value": [0, 1]}}]}}`
	small = `{"a": {"_type": "randint", "_value": [0, 5]}, "b": {"_type": "quniform", "_value": [0, 1, 0.25]},
		"c": {"_type": "choice", "_value": ["p", {"_name": "q", "d": {"_type": "choice", "_value": [1, 2]}}]},
			"_constraints": ["a != 3"]}`
)

func bowl(params string) []float64 {
	p := gjson.Parse(params)
	if p.Get("n").Num > 35 {
		return nil
	}
	loss := math.Pow(p.Get("x").Num-1, 2) + math.Pow(math.Log10(p.Get("rate").Num+1e-9)+2, 2) +
		math.Abs(p.Get("n").Num-12)/5
	if p.Get("kind").Str != "b" {
		loss += 2
	}
	return []float64{loss}
}

func searcher(t *testing.T, method, text string, seed uint64) *Searcher {
	t.Helper()
	s, err := space.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	searcher, err := New(method, s, seed, false)
	if err != nil {
		t.Fatal(err)
	}
	return searcher
}

// play runs up to count trials, with that many at a time.
func play(t *testing.T, s *Searcher, count, slots int, losses func(string) []float64) (tried []string) {
	t.Helper()
	for len(tried) < count {
		params, err := s.Propose(t.Context())
		if errors.Is(err, ErrUsedUp) {
			break
		}
		if err != nil {
			t.Fatal(err)
		}
		s.Begin(params)
		tried = append(tried, params)
		if len(tried) >= slots {
			s.End(tried[len(tried)-slots], losses(tried[len(tried)-slots]))
		}
	}
	return tried
}

func eachMethod(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for name := range maps.Keys(methods) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}

func TestASpaceIsUsedUpWithNoRepeat(t *testing.T) {
	eachMethod(t, func(t *testing.T, name string) {
		for _, losses := range []func(string) []float64{
			func(params string) []float64 { return []float64{1e300 * gjson.Get(params, "b").Num} },
			func(string) []float64 { return []float64{0} },
			func(string) []float64 { return nil },
		} {
			tried := play(t, searcher(t, name, small, 1), 1000, 4, losses)
			if distinct := len(slices.Compact(slices.Sorted(slices.Values(tried)))); len(tried) != 4*5*3 ||
				distinct != len(tried) {
				t.Errorf("%d trials, of which %d are distinct", len(tried), distinct)
			}
		}
	})
}

func TestASearcherThatIsGivenItsHistoryProposesTheSame(t *testing.T) {
	eachMethod(t, func(t *testing.T, name string) {
		// The longer past is beyond what a model is made of.
		for _, known := range []int{0, 285} {
			past := play(t, searcher(t, "random", mixed, 9), known, 1, bowl)
			resumed := func(past []string) *Searcher {
				s := searcher(t, name, mixed, 1)
				for _, params := range past {
					s.Begin(params)
					s.End(params, bowl(params))
				}
				return s
			}
			count := map[int]int{0: 24, 285: 6}[known]
			whole := play(t, resumed(past), count, 1, bowl)
			if rest := play(t, resumed(slices.Concat(past, whole[:count*2/3])), count/3, 1, bowl); !slices.Equal(rest,
				whole[count*2/3:]) {
				t.Errorf("after %d it gives\n%v\nwant\n%v", known, rest, whole[count*2/3:])
			}
		}
		if slices.Equal(play(t, searcher(t, name, mixed, 1), 5, 1, bowl), play(t, searcher(t, name, mixed, 2), 5, 1,
			bowl)) {
			t.Error("the seed makes no difference")
		}
	})
}

func TestTheMethodsThatLearnBeatChance(t *testing.T) {
	t.Parallel()
	regret := func(name string, count, seeds int) (mean float64) {
		for seed := range seeds {
			least := math.Inf(1)
			for _, params := range play(t, searcher(t, name, mixed, uint64(seed)), count, 3, bowl) {
				least = slices.Min(append(bowl(params), least))
			}
			mean += least / float64(seeds)
		}
		return mean
	}
	chance := regret("random", 200, 10)
	for name, got := range map[string]float64{
		"evolution": regret("evolution", 200, 10), "policy": regret("policy", 200, 10), "tpe": regret("tpe", 150, 4),
		"surrogate": regret("surrogate", 50, 2),
	} {
		if got > chance/2 {
			t.Errorf("%s has a regret of %v, and chance %v", name, got, chance)
		}
	}
}

func TestSeveralObjectivesSpreadAlongTheFront(t *testing.T) {
	t.Parallel()
	const grid = `{"x": {"_type": "randint", "_value": [0, 10]}, "y": {"_type": "randint", "_value": [0, 15]}, "z": ` +
		`{"_type": "randint", "_value": [0, 15]}}`
	both := func(params string) []float64 {
		p := gjson.GetMany(params, "x", "y", "z")
		waste := math.Abs(p[1].Num-4) + math.Abs(p[2].Num-9)
		return []float64{p[0].Num + waste, 9 - p[0].Num + waste}
	}
	tried := play(t, searcher(t, "surrogate", grid, 1), 70, 1, both)
	front := pareto.Front(len(tried), func(i int) []float64 { return both(tried[i]) })
	if perfect := slices.DeleteFunc(front, func(i int) bool {
		return both(tried[i])[0]+both(tried[i])[1] > 9
	}); len(perfect) < 5 {
		t.Errorf("it found %d of the front's 10 points, among 2250", len(perfect))
	}
}

func TestTrialsThatRunTogetherKeepApart(t *testing.T) {
	s := searcher(t, "surrogate",
		`{"x": {"_type": "uniform", "_value": [0, 1]}, "y": {"_type": "uniform", "_value": [0, 1]}}`, 1)
	waves := func(params string) []float64 {
		return []float64{math.Sin(9*gjson.Get(params, "x").Num) + math.Cos(7*gjson.Get(params, "y").Num)}
	}
	play(t, s, 10, 1, waves)
	play(t, s, 4, 99, waves)
	for i, a := range s.locate(s.pending...) {
		for _, b := range s.pending[:i] {
			if s.distance(a.units, b.units) < 0.02 {
				t.Errorf("%s runs beside %s", a.params, b.params)
			}
		}
	}
}
