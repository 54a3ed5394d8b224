package trainjob

import (
	"fmt"
	"math"
	"strings"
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

func TestImpossibleWorkersAreRefused(t *testing.T) {
	for want, options := range map[string]Options{
		"must number from 1": {},
		"is above the most":  {Workers: 2, MinWorkers: 3},
		"does not make up":   {Workers: 4, MinWorkers: 3, WorkersPerNode: 2},
		`write "GPU"`:        {Workers: 1, Resources: Bundle{"gpus": 1}},
		"must be 0 or more":  {Workers: 1, Resources: Bundle{"CPU": math.NaN()}},
		"memory is in bytes": {Workers: 1, Resources: Bundle{"memory": 512}},
		"several whole ones": {Workers: 1, Resources: Bundle{"GPU": 1.5}},
	} {
		err := options.shape(new(spec.Role), nil, false)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSpreadTakesTheFewestNodes(t *testing.T) {
	sizes := []spec.Resource{{CPU: 4}, {CPU: 8}}
	for _, c := range []struct {
		given           int
		cluster         bool
		nodes, cpusEach int
	}{{0, true, 3, 8}, {0, false, 1, 20}, {5, true, 5, 4}} {
		nodes, each, err := Bundle{"CPU": 2}.Spread(10, c.given, sizes, c.cluster)
		if nodes != c.nodes || each.CPU != c.cpusEach || err != nil {
			t.Errorf("%+v: got %d nodes of %d CPUs, %v", c, nodes, each.CPU, err)
		}
	}
}
