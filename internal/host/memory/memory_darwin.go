package memory

import (
	"golang.org/x/sys/unix"

	"github.com/corral-ml/corral/internal/text/units"
)

// Measurable says whether Measure works on this system.
const Measurable = false

func residentKB(int) int     { return 0 }
func proportionalKB(int) int { return 0 }

// MachineMB returns the memory of this machine.
func MachineMB() int {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int(size / units.MB)
}

// KernelKills is always zero: macOS keeps no such count.
func KernelKills() int { return 0 }
