package docker_test

import (
	"fmt"

	"github.com/corral-ml/corral/scheduler/docker"
	"github.com/corral-ml/corral/spec"
)

func ExampleNew() {
	config, _ := docker.New("/home/me/.corral").Options().Resolve(spec.RunConfig{"copy_env": "AWS_*,WANDB_*"})
	fmt.Println(config["copy_env"], config["privileged"])
	// Output: [AWS_* WANDB_*] false
}
