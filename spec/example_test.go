package spec_test

import (
	"fmt"

	"github.com/corral-ml/corral/spec"
)

func Example() {
	spec.RegisterResource("workstation", spec.Resource{CPU: 16, GPU: 2, MemMB: 64 << 10})
	resource, _ := spec.NamedResource("workstation")
	app := spec.App{Name: "train", Roles: []spec.Role{{
		Name: "trainer", Entrypoint: "python", Args: []string{"train.py", "--out", "runs/" + spec.MacroAppID},
		NumReplicas: 4, Procs: resource.GPU, Resource: resource, MaxRetries: 3,
	}}}
	fmt.Println(app.Validate(), app.Processes())
	// Output: <nil> 8
}
