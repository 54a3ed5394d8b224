package kubernetes

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/workload"
)

// A pod's log has a numbered frame for each line of its replica's output. It reads
// well enough in kubectl, the quoting keeps every byte, and the numbers show a gap.
const frameFormat = "%d attempt %d rank %d %s %q\n"

// droppedSuffix follows the stream of a frame that holds a notice of output that its replica dropped.
const droppedSuffix = "-dropped"

// The kubelet serves only what came after it last rotated a log, which may be
// nothing. So a pod that has written rotationRisk repeats its last frames as it ends.
const (
	rotationRisk   = 1 << 20
	repeatedFrames = 200
)

// forwardOutput copies the replica's logs to the pod's, until stop is called.
func (p *pod) forwardOutput() (stop func()) {
	task, out := p.record.Request.Tasks[p.task], bufio.NewWriter(os.Stdout)
	var latest []string
	var frames, written int
	wholeLines := p.record.App.Processes() > 1 || workload.Of(p.record.App).OnDemand
	player := logs.NewPlayer(p.dir.LogDir(p.record), p.record.App, func(logs.Source) bool { return true }, wholeLines, func(chunk logs.Chunk) error {
		if chunk.Notice != "" {
			chunk.Source.Stream, chunk.Data = chunk.Source.Stream+droppedSuffix, []byte(chunk.Notice)
		}
		for line := range bytes.Lines(chunk.Data) {
			frame := fmt.Sprintf(frameFormat, frames, chunk.Source.Attempt, chunk.Source.Rank, chunk.Source.Stream, line)
			latest = append(latest[max(0, len(latest)-repeatedFrames):], frame)
			frames, written = frames+1, written+len(frame)
			_, _ = out.WriteString(frame) // Flush reports it
		}
		return out.Flush()
	})
	player.Only(p.record.App.Roles[task.Role].Name, task.Replica)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pacer, last := new(poll.Pacer), false; !last; {
			last = ctx.Err() != nil
			changed, err := player.Refresh()
			if err == nil {
				err = player.PlayAll()
			}
			if err != nil {
				log.Printf("forward the output: %v", err)
				return
			}
			_ = pacer.Wait(ctx, changed) // one more round follows
		}
		if player.Finish() == nil && written > rotationRisk {
			fmt.Print(strings.Join(latest, ""))
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
