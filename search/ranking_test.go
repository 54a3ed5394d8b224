package search_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/corral-ml/corral/search"
)

func TestRepeatsAreRankedByTheirMeanAndNotByLuck(t *testing.T) {
	// The first has the luckiest draw, and the last a single one that is within the noise of the best mean.
	kinds, scores := []string{
		"lucky", "lucky", "lucky", "good", "good", "good", "once",
	}, []float64{0, 6, 6, 1, 3, 5, 2.9}
	options := simulated(t, len(kinds))
	options.Objective = search.Function(func(_ context.Context, t *search.Trial, _ struct{}) (float64, error) {
		return scores[t.ID], nil
	})
	options.Space, options.Repeat = search.Space{"kind": search.Choice("lucky", "good", "once")}, true
	for _, kind := range kinds {
		options.First = append(options.First, map[string]string{"kind": kind})
	}
	ran := must(search.Run(t.Context(), options))(t)
	for _, e := range []*search.Experiment{ran, must(search.Open(ran.Name))(t)} {
		got := ""
		for _, m := range e.Ranked() {
			got += fmt.Sprint(" ", m.ID)
			if m.Repeats != nil {
				got += fmt.Sprintf("%.3v", *m.Repeats)
			}
		}
		if want := " 4{003 [3] [1.15]} 6 1{003 [4] [2]}"; got != want || e.Best().ID != 4 {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
