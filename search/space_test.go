package search_test

import (
	"context"
	"math"
	"testing"

	"github.com/corral-ml/corral/search"
)

func TestEachParameterDrawsWhatItsNameSays(t *testing.T) {
	t.Parallel()
	options := simulated(t, 200)
	options.Strategy, options.Objective = "random", search.Function(func(
		context.Context, *search.Trial, struct{},
	) (float64, error) {
		return 0, nil
	})
	options.Space = search.Space{
		"log": search.LogUniform(1e-6, 1), "qlog": search.QLogUniform(2, 2048, 2),
		"normal": search.Normal(-100, 1), "qnormal": search.QNormal(-100, 10, 5),
		"lognormal": search.LogNormal(0, 3), "qlognormal": search.QLogNormal(5, 1, 10),
		"nested": search.Choice(search.Branch("only", search.Space{"inner": search.Uniform(7, 8)})),
	}
	small := 0
	for _, m := range must(search.Run(t.Context(), options))(t).Trials {
		var p struct {
			Log, QLog, Normal, QNormal, LogNormal, QLogNormal float64
			Nested                                            struct {
				Name  string `json:"_name"`
				Inner float64
			}
		}
		must(0, m.Params.Decode(&p))(t)
		rounded := math.Mod(p.QLog, 2) == 0 && math.Mod(p.QNormal, 5) == 0 && math.Mod(p.QLogNormal, 10) == 0
		placed := math.Abs(p.Normal+100) < 6 && p.QNormal < 0 && p.LogNormal > 0 && p.QLogNormal >= 0
		if !rounded || !placed || p.Nested.Name != "only" || math.Floor(p.Nested.Inner) != 7 {
			t.Fatalf("drew %s", m.Params)
		}
		if p.Log < 1e-3 && p.QLog < 64 {
			small++
		}
	}
	if small < 25 || small > 75 {
		t.Errorf("%d of 200 are in the lower halves of both logarithms, want about 50", small)
	}
}
