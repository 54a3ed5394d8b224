package spec

import (
	"fmt"
	"maps"
)

// A Resource is what one replica needs.
type Resource struct {
	CPU   int `json:"cpu"`
	GPU   int `json:"gpu"`
	MemMB int `json:"memMB"`
	// Devices counts named devices, such as "vpc.amazonaws.com/efa".
	Devices map[string]int `json:"devices,omitempty"`
	// Capabilities are hints about hardware that a scheduler may read.
	Capabilities map[string]any `json:"capabilities,omitempty"`
	// Tags are notes that schedulers do not read.
	Tags map[string]any `json:"tags,omitempty"`
	// Defaulted marks the numbers that nobody stated. They are not enforced.
	Defaulted Defaulted `json:"defaulted,omitzero"`
}

// Defaulted marks which of a Resource's numbers are only defaults.
type Defaulted struct {
	CPU   bool `json:"cpu,omitempty"`
	GPU   bool `json:"gpu,omitempty"`
	MemMB bool `json:"memMB,omitempty"`
}

const unspecified = -1

// NullResource returns the resource that states nothing.
func NullResource() Resource {
	return Resource{CPU: unspecified, GPU: unspecified, MemMB: unspecified}
}

// DefaultResource returns 2 CPUs, no GPU and 1024 MB, all marked as defaults.
func DefaultResource() Resource {
	return Resource{CPU: 2, MemMB: 1024, Defaulted: Defaulted{CPU: true, GPU: true, MemMB: true}}
}

// IsNull reports whether r states nothing: it is NullResource or the zero value.
func (r Resource) IsNull() bool {
	return r.CPU == r.GPU && r.GPU == r.MemMB && r.CPU <= 0 && len(r.Devices)+len(r.Capabilities)+len(r.Tags) == 0
}

// StatedCPU returns the number of CPUs, and whether somebody asked for it.
func (r Resource) StatedCPU() (int, bool) { return r.CPU, r.CPU > 0 && !r.Defaulted.CPU }

// StatedGPU returns the number of GPUs, and whether somebody asked for it.
// Zero can be asked for.
func (r Resource) StatedGPU() (int, bool) {
	return max(r.GPU, 0), r.GPU >= 0 && !r.Defaulted.GPU && !r.IsNull()
}

// StatedMemMB returns the memory limit, and whether somebody asked for it.
func (r Resource) StatedMemMB() (int, bool) { return r.MemMB, r.MemMB > 0 && !r.Defaulted.MemMB }

// Clone returns a copy of r with maps of its own.
func (r Resource) Clone() Resource {
	r.Devices, r.Capabilities, r.Tags = maps.Clone(r.Devices), maps.Clone(r.Capabilities), maps.Clone(r.Tags)
	return r
}

// maxAmount keeps sums over replicas from overflowing.
const maxAmount = 1 << 30

func (r Resource) validate() error {
	if min(r.CPU, r.GPU, r.MemMB) < unspecified || max(r.CPU, r.GPU, r.MemMB) > maxAmount {
		return fmt.Errorf("cpu %d, gpu %d, memMB %d: each must be from 0 to %d", r.CPU, r.GPU, r.MemMB, maxAmount)
	}
	for name, count := range r.Devices {
		if count < 0 {
			return fmt.Errorf("the count of device %q must be 0 or more, not %d", name, count)
		}
	}
	return nil
}
