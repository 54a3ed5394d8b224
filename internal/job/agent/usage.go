package agent

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/corral-ml/corral/internal/host/gpu"
	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/host/usage"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/training/reports"
)

// firstSample is the wait before the first sample, so that the shortest jobs take none.
const firstSample = time.Second

// recordUsage records what the ranks use, whether or not anyone is watching. Stopping it does not wait for a sample.
func (a *attempt) recordUsage() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	log, meter := a.supervisor.Recorder.Reports(a.number, logs.UsageRank), usage.NewMeter()
	go func() {
		for pause := firstSample; len(a.ranks) > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			began, loads := time.Now(), a.gpuLoads(process.ParseEnv(a.planner.Command.Env))
			all, trees := a.supervisor.Reaper.Descendants(process.All), make([][]process.Info, len(a.ranks))
			for localRank, k := range a.ranks {
				trees[localRank] = k.treeIn(all)
			}
			if sample := meter.Sample(a.ranks[0].number, trees, loads); sample != nil {
				log.Write(reports.Record{Time: time.Now().UTC().Truncate(time.Millisecond), Usage: sample}.Line())
			}
			pause = meter.Pause(time.Since(began))
		}
	}()
	return func() {
		cancel()
		log.Close()
	}
}

// gpuLoads returns the loads of the GPUs that the ranks see, or none if they cannot be read.
func (a *attempt) gpuLoads(env process.Env) []gpu.Load {
	visible, set := env[gpu.VisibleVariable]
	program, err := process.Find(gpu.LoadQuery[0], "/", env["PATH"])
	if err != nil || set && visible == "" {
		return nil
	}
	output, input, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer output.Close()
	_, err = a.supervisor.Reaper.Start(process.Command{
		Path: program, Argv: gpu.LoadQuery, Env: env.List(), Files: []*os.File{nil, input, input}, DiesWithParent: true,
	})
	_ = input.Close()
	if err != nil {
		return nil
	}
	text, _ := io.ReadAll(output) // the attempt's end also ends a query that hangs
	return gpu.ParseLoads(string(text), visible, set)
}
