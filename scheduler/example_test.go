package scheduler_test

import (
	"context"
	"fmt"
	"log"

	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

// A plan tells what a job will not get, and what keeps it from running.
func Example() {
	jobs, err := runner.New()
	if err != nil {
		log.Fatal(err)
	}
	app := spec.App{
		Name: "train", Roles: []spec.Role{{Name: "trainer", Image: "trainer:2", Entrypoint: "trainer", NumReplicas: 1}},
	}
	plan, err := jobs.Plan(context.Background(), app, runner.Options{Scheduler: "local"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Warnings[0])
	fmt.Println(plan.Obstacle)
	// Output:
	// image trainer:2 is not used: a local job runs in this folder and environment
	// program "trainer" is not found on PATH; install it or give its path
}
