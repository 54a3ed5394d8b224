package node

import (
	"slices"
	"testing"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

func TestANodeOffersOnlyItsAllocation(t *testing.T) {
	t.Setenv("SLURM_MEM_PER_NODE", "")
	t.Setenv("SLURM_MEM_PER_CPU", "100")
	for name, c := range map[string]struct {
		resource          spec.Resource
		cpus, gpus, memMB float64
	}{
		"stated":   {spec.Resource{CPU: 3, GPU: 2, MemMB: 500}, 3, 2, 500},
		"unstated": {spec.DefaultResource(), 1, 0, 100},
	} {
		got := Config{Role: spec.Role{Resource: c.resource, NumReplicas: 1}}.resources()
		if got[protocol.CPU] != c.cpus || got[protocol.GPU] != c.gpus || got[protocol.Memory] != c.memMB*units.MB {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestANodeNamesItsGPUsAsTheSchedulerDoes(t *testing.T) {
	for visible, want := range map[string][]string{"": {"0", "1"}, "5,7,9": {"5", "7"}, "5": {"5"}} {
		config := Config{
			Role: spec.Role{Resource: spec.Resource{GPU: 2}}, Env: process.Env{gpu.VisibleVariable: visible},
		}
		if got := config.ownGPUs(); !slices.Equal(got, want) {
			t.Errorf("with %q visible: got %q", visible, got)
		}
	}
}
