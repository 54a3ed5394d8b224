package corral_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/internal/testkit/testhome"
	"github.com/corral-ml/corral/runner"
	"github.com/corral-ml/corral/spec"
)

func TestMain(m *testing.M) {
	corral.Init()
	testhome.Main(m)
}

// After Init, a program needs no corral binary to run jobs.
func ExampleInit() {
	jobs, _ := runner.New()

	ctx, role := context.Background(), spec.Role{Name: "rank", Entrypoint: "true", NumReplicas: 2, Procs: 2}
	handle, err := jobs.Run(ctx, spec.App{Name: "four", Roles: []spec.Role{role}}, runner.Options{})
	if err != nil {
		log.Print(err)
	}
	status, err := jobs.Wait(ctx, handle)
	fmt.Println(status.State, err)
	// Output: SUCCEEDED <nil>
}
