package runner_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

func Example() {
	// corral.Init() has been called, at the top of main.
	ctx := context.Background()
	jobs, err := runner.New()
	if err != nil {
		log.Fatal(err)
	}
	handle, err := jobs.Run(ctx, spec.App{Name: "hello", Roles: []spec.Role{{
		Name: "greeter", Entrypoint: "sh", Args: []string{"-c", "echo hello; exit 3"}, NumReplicas: 1,
	}}}, runner.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := jobs.Logs(ctx, handle, runner.LogOptions{Stdout: os.Stdout, Follow: true}); err != nil {
		log.Fatal(err)
	}
	status, err := jobs.Wait(ctx, handle)
	if err != nil {
		log.Fatal(err)
	}
	if failure, failed := errors.AsType[*spec.Failure](status.Err()); failed {
		fmt.Println(failure.Role, failure.Message)
	}
	// Output:
	// hello
	// greeter exited with code 3
}
