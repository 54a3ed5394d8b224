package local_test

import (
	"fmt"

	"github.com/corral-ml/corral/scheduler/local"
)

func ExampleNew() {
	for _, option := range local.New("/var/lib/corral").Options() {
		fmt.Println(option.Name, option.Type, option.Default)
	}
	// Output:
	// log_dir str <nil>
	// prepend_cwd bool false
	// auto_set_cuda_visible_devices bool true
}
