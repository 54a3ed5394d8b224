// Command component is the corral command with a team's own component and resource:
//
//	go run ./examples/component run team.seeds --help
package main

import (
	"github.com/corral-ml/corral"
	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/spec"
)

type seedOptions struct {
	Script string   `required:"true" help:"a script that takes --seed"`
	Seeds  int      `default:"3" help:"how many seeds to run at once"`
	Args   []string `flag:"..."`
	component.ResourceFlags
}

func seeds(b *component.Builder, o seedOptions) (spec.App, error) {
	resource, err := b.Resource(o.ResourceFlags)
	return spec.App{Name: "seeds", Roles: []spec.Role{{
		Name:        "seed",
		Entrypoint:  "python",
		Args:        append([]string{o.Script, "--seed", spec.MacroReplicaID}, o.Args...),
		NumReplicas: o.Seeds,
		Resource:    resource,
		MaxRetries:  1,
		RetryPolicy: spec.RetryReplica,
	}}}, err
}

func main() {
	spec.RegisterResource("team.small", spec.Resource{CPU: 1, MemMB: 512})
	component.Register(component.New("team.seeds", "Run a script once for each seed", seeds))
	corral.Main()
}
