package process

import (
	"fmt"
	"os"
	"time"
)

func threadCPU(pid, thread int) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/stat", pid, thread)) // it may have ended
	info, _ := parseStat(thread, stat)
	return info.CPU
}
