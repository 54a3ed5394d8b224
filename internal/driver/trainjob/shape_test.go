package trainjob

import (
	"fmt"
	"testing"

	"github.com/corral-ml/corral/spec"
)

func TestWorkersArePackedOntoNodes(t *testing.T) {
	node := []spec.Resource{{CPU: 32, GPU: 8, MemMB: 64 << 10, Devices: map[string]int{"nic": 2}}}
	for want, c := range map[string]struct {
		Options
		nodes []spec.Resource
	}{
		"1:1x64 cpu 64 gpu 0":  {Options{Workers: 64}, nil},
		"2:4x1 cpu 1 gpu 0":    {Options{Workers: 4, MinWorkers: 2}, nil},
		"2:2x8 cpu 32 gpu 8":   {Options{Workers: 16, Resources: Bundle{"CPU": 4, "GPU": 1}}, node},
		"2:2x6 cpu 6 gpu 6":    {Options{Workers: 12, Resources: Bundle{"CPU": 1, "GPU": 1}}, node},
		"1:3x8 cpu 8 gpu 8":    {Options{Workers: 24, MinWorkers: 8, Resources: Bundle{"CPU": 1, "GPU": 1}}, node},
		"1:1x10 cpu 1 gpu 5":   {Options{Workers: 10, Resources: Bundle{"CPU": 0.1, "GPU": 0.4}}, node},
		"2:2x2 cpu 2 gpu 0":    {Options{Workers: 4, Resources: Bundle{"CPU": 1, "memory": 30 << 30}}, node},
		"3:3x2 cpu 2 gpu 0":    {Options{Workers: 6, Resources: Bundle{"CPU": 1, "nic": 1}}, node},
		"2:2x1 cpu 999 gpu 16": {Options{Workers: 2, Resources: Bundle{"CPU": 999, "GPU": 16}}, node},
	} {
		var r spec.Role
		err := c.shape(&r, c.nodes, c.nodes != nil)
		got := fmt.Sprintf("%d:%dx%d cpu %d gpu %d", r.MinReplicas, r.NumReplicas, r.Procs, r.Resource.CPU,
			r.Resource.GPU)
		if got != want || err != nil {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}
