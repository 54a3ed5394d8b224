package remote

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/workload"
)

// A scheduler may keep only what came after it last rotated a log, which may be nothing. So a replica that has
// written more than rotationRisk bytes repeats its last frames as it ends.
const (
	rotationRisk   = 1 << 20
	repeatedFrames = 200
)

// A frameWriter turns a replica's output into frames.
type frameWriter struct {
	out           *bufio.Writer
	latest        []string
	frames, bytes int
}

func (w *frameWriter) write(chunk logs.Chunk) error {
	source := chunk.Source
	if chunk.Notice != "" {
		source.Stream, chunk.Data = source.Stream+droppedSuffix, []byte(chunk.Notice)
	}
	for line := range bytes.Lines(chunk.Data) {
		frame := fmt.Sprintf(frameFormat, w.frames, source.Attempt, source.Rank, source.Stream, line)
		w.latest = append(w.latest[max(0, len(w.latest)-repeatedFrames):], frame)
		w.frames++
		w.bytes += len(frame)
		_, _ = w.out.WriteString(frame) // Flush reports any error
	}
	return w.out.Flush()
}

// forwardOutput copies the replica's log files to out as they grow, until stop is called.
func (r *Replica) forwardOutput(out io.Writer) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.forward(ctx, out); err != nil {
			log.Printf("forward the output: %v", err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (r *Replica) forward(ctx context.Context, out io.Writer) error {
	app, task := r.record.App, r.record.Request.Tasks[r.task]
	w := frameWriter{out: bufio.NewWriter(out)}
	wholeLines := app.Processes() > 1 || workload.Of(app).OnDemand
	player := logs.NewPlayer(r.dir.LogDir(r.record), app, func(logs.Source) bool { return true }, wholeLines, w.write)
	defer player.Close()
	player.Only(app.Roles[task.Role].Name, task.Replica)
	var pacer poll.Pacer
	for last := false; !last; {
		last = ctx.Err() != nil
		changed, err := player.Refresh()
		if err != nil {
			return err
		}
		if err := player.PlayAll(); err != nil {
			return err
		}
		_ = pacer.Wait(ctx, changed) // one more round follows the end of ctx
	}
	err := player.Finish()
	if err == nil && w.bytes > rotationRisk {
		_, err = io.WriteString(out, strings.Join(w.latest, ""))
	}
	return err
}
