package kubernetes_test

import (
	"fmt"

	"github.com/corral-ml/corral/scheduler/kubernetes"
	"github.com/corral-ml/corral/spec"
)

func ExampleNew() {
	config, _ := kubernetes.New("/home/me/.corral").Options().Resolve(spec.RunConfig{"node_selector": "pool:a100"})
	fmt.Println(config["node_selector"], config["max_workspace"])
	// Output: map[pool:a100] 30MiB
}
