package train_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/corral-ml/corral/train"
)

var descend = train.Register("descend", func(_ context.Context, w *train.Worker, rate float64) (float64, error) {
	x := float64(8 * (w.Rank + 1))
	for step := 1; step <= 3; step++ {
		x -= rate * 2 * x
		if err := w.Report(train.Metrics{"step": step, "loss": x * x}); err != nil {
			return 0, err
		}
	}
	return x, nil
})

func Example() {
	result, err := descend.Fit(context.Background(), 0.25, train.Options{
		Workers: 2, MaxFailures: 3, Watch: train.Watch{Stderr: io.Discard},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Returns, result.Metrics["loss"])
	// Output: [1 2] 1
}
