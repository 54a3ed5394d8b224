package agent

import (
	"fmt"
	"syscall"
	"time"

	"github.com/corral-ml/corral/internal/host/memory"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/supervise/warm"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/spec"
)

// Memory is sampled every samplePeriod, or less often if that would take more
// than one part in sampleShare of a core.
const (
	samplePeriod = 50 * time.Millisecond
	sampleShare  = 20
)

// An excess is a replica over its limit, and the child under which most is used.
type excess struct {
	totalMB int
	branch  int
}

// watchMemory sends once if the replica, less the exempt processes, passes its stated limit.
func (a *agent) watchMemory(exempt func(pid int) bool) (excesses <-chan excess, stop func()) {
	found, stopped := make(chan excess, 1), make(chan struct{})
	if _, stated := a.role.Resource.StatedMemMB(); stated {
		starter := a.starter // none during the set-up
		go func() {
			for pause := samplePeriod; ; {
				select {
				case <-stopped:
					return
				case <-time.After(pause):
				}
				began := time.Now()
				// Pages that processes share are counted again as each one exits or
				// writes to them, so a sample stands only if two more agree.
				over := a.sample(starter, exempt)
				for i := 0; over != nil && i < 2; i++ {
					over = a.sample(starter, exempt)
				}
				if over != nil {
					found <- *over
					return
				}
				pause = max(samplePeriod, sampleShare*time.Since(began))
			}
		}()
	}
	return found, func() { close(stopped) }
}

func (a *agent) sample(starter *warm.Starter, exempt func(pid int) bool) *excess {
	var pids, templates []int
	counts := func(info process.Info) bool { return !exempt(info.PID) }
	if starter != nil {
		templates = starter.Templates()
		counts = func(info process.Info) bool { return !starter.Owns(info.Session) && !exempt(info.PID) }
	}
	branchOf := map[int]int{}
	for _, info := range a.reaper.Descendants(counts) {
		pids, branchOf[info.PID] = append(pids, info.PID), info.Branch
	}
	if over := memory.Measure(pids, templates, a.role.Resource.MemMB); over != nil {
		return &excess{over.TotalMB, branchOf[over.Largest]}
	}
	return nil
}

func (a *agent) describeExcess(failure *spec.Failure, over excess) {
	failure.Reason, failure.PeakMemMB = spec.ReasonOOM, over.totalMB
	failure.ExitCode, failure.Signal = 128+int(syscall.SIGKILL), "SIGKILL"
	failure.Message = fmt.Sprintf("ran out of memory: its replica peaked at %s, over the limit of %s",
		units.FormatMB(over.totalMB), units.FormatMB(a.role.Resource.MemMB))
}
