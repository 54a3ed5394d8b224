package search_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/corral-ml/corral/search"
)

type shape struct{ Width, Depth int }

// The program's main function starts with corral.Init().
var cost = search.Register("cost", func(_ context.Context, _ *search.Trial, s shape) (int, error) {
	return (s.Width-12)*(s.Width-12) + s.Depth, nil
})

func ExampleRun() {
	experiment, err := search.Run(context.Background(), search.Options{
		Config:      search.Config{Objective: cost, Mode: "min", Concurrency: 2, Output: io.Discard},
		Space:       search.Space{"width": search.QUniform(4, 16, 4), "depth": search.Choice(2, 3, 5)},
		Constraints: []string{"width % depth != 0"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(experiment.Best().Params)
	// Output: depth=5 width=12
}

func ExampleNewEngine() {
	ctx := context.Background()
	engine, err := search.NewEngine(ctx, search.Config{Engine: "benchmark", Objective: cost, Mode: "min", MaxTrials: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	ids, _ := engine.Submit(shape{10, 1}, shape{12, 1}, shape{14, 1})
	models, _ := engine.Wait(ctx, ids...)
	for _, model := range models {
		fmt.Println(model.State, model.Scores)
	}
	// Output:
	// trained [5]
	// trained [1]
	// stopped []
}
