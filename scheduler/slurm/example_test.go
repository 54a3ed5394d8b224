package slurm_test

import (
	"fmt"

	"github.com/corral-ml/corral/scheduler/slurm"
	"github.com/corral-ml/corral/spec"
)

func ExampleNew() {
	_, err := slurm.New("/home/me/.corral").Options().Resolve(spec.RunConfig{"partiton": "gpu"})
	fmt.Println(err)
	// Output: run option "partiton": unknown; did you mean "partition"?
}
