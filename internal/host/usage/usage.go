// Package usage measures what a replica's ranks use.
package usage

import (
	"math"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
)

// A Process is a rank, with all that it has started.
type Process struct {
	Rank int `json:"rank"`
	// CPU is in cores, since the sample before. Memory is in bytes, with shared pages divided among their sharers.
	CPU    float64 `json:"cpu"`
	Memory int64   `json:"memory"`
	// GPUs are the devices' figures, whoever else uses them.
	GPUs []gpu.Load `json:"gpus,omitempty"`
}

// A Meter takes one attempt's samples.
type Meter struct {
	began, last time.Time
	spent       map[int]time.Duration
}

// NewMeter returns the meter for ranks that have just started.
func NewMeter() *Meter {
	now := time.Now()
	return &Meter{began: now, last: now, spent: map[int]time.Duration{}}
}

// Sample measures the process tree of each rank, numbering them from first. If the GPUs divide evenly among
// the ranks, each is taken to use its share in order, as with LOCAL_RANK; otherwise all of them.
func (m *Meter) Sample(first int, trees [][]process.Info, gpus []gpu.Load) (sample []Process) {
	now := time.Now()
	for localRank, tree := range trees {
		if len(tree) == 0 {
			continue
		}
		var pids []int
		var spent time.Duration
		for _, info := range tree {
			pids, spent = append(pids, info.PID), spent+info.CPU
		}
		used := memory.Used(pids, 0)
		if used == 0 && memory.Measurable {
			continue // it is exiting, and has given its memory back
		}
		cores := max(spent-m.spent[localRank], 0).Seconds() / now.Sub(m.last).Seconds()
		own := gpus
		if len(gpus)%len(trees) == 0 {
			each := len(gpus) / len(trees)
			own = gpus[localRank*each:][:each]
		}
		m.spent[localRank] = spent
		sample = append(sample, Process{first + localRank, math.Round(100*cores) / 100, used, own})
	}
	m.last = now
	return sample
}

// Pause returns how long to wait after a sample that took that long. Samples thin out as the
// attempt ages, and never take more than a hundredth of the time.
func (m *Meter) Pause(took time.Duration) time.Duration {
	const shortest, longest = 2 * time.Second, 30 * time.Second
	return max(min(max(time.Since(m.began)/20, shortest), longest), 100*took)
}
