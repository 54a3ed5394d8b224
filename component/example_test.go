package component_test

import (
	"fmt"

	"github.com/corral-ml/corral/component"
	"github.com/corral-ml/corral/spec"
)

func ExampleNew() {
	type options struct {
		DataDir string   `required:"true" help:"the folder of shards"`
		Workers int      `default:"4" short:"w" help:"how many to run"`
		Args    []string `flag:"..."`
	}
	shard := component.New("data.shard", "Prepare shards", func(_ *component.Builder, o options) (spec.App, error) {
		args := append([]string{"prepare.py", o.DataDir, spec.MacroReplicaID}, o.Args...)
		role := spec.Role{Name: "worker", Entrypoint: "python", Args: args, NumReplicas: o.Workers}
		return spec.App{Name: "shard", Roles: []spec.Role{role}}, nil
	})

	app, _, _ := shard.Build([]string{"--data-dir", "/data", "-w", "8", "--", "--fast"})
	fmt.Println(app.Roles[0].NumReplicas, app.Roles[0].Args)
	fmt.Print(shard.Help())
	// Output:
	// 8 [prepare.py /data ${replica_id} --fast]
	// Prepare shards
	//
	// Usage:
	//   corral run [RUN FLAGS] data.shard [FLAGS] [--] [ARGS...]
	//
	// Flags:
	//   --data_dir TEXT            the folder of shards (required)
	//   -w, --workers INT          how many to run (default 4)
}
