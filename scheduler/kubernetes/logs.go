package kubernetes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/logs"
	"github.com/corral-ml/corral/internal/poll"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A pod's log has a line for each line of its replica's output. It reads well
// enough in kubectl, and the quoting keeps every byte.
const frameFormat = "attempt %d rank %d %s %q\n"

// forwardOutput copies the replica's logs to the pod's, until stop is called.
func (p *pod) forwardOutput() (stop func()) {
	task, out := p.record.Request.Tasks[p.task], bufio.NewWriter(os.Stdout)
	player := logs.NewPlayer(p.dir.LogDir(p.record), p.record.App, func(logs.Source) bool { return true }, p.record.App.Processes() > 1, func(chunk logs.Chunk) error {
		for line := range bytes.Lines(chunk.Data) {
			fmt.Fprintf(out, frameFormat, chunk.Source.Attempt, chunk.Source.Rank, chunk.Source.Stream, line)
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
		_ = player.Finish()
	}()
	return func() {
		cancel()
		<-done
	}
}

// A feed is one pod's log, as far as it has been read.
type feed struct {
	source scheduler.Source
	// after is the time of the last line, and seen how many lines had that time.
	after time.Time
	seen  int
	done  bool
}

type timed struct {
	at time.Time
	scheduler.Output
}

// Logs reads the pods' logs in rounds. Unlike a stream, that needs no special case
// for a pod that is replaced, a connection that drops, or the order of lines.
func (k *kubernetes) Logs(ctx context.Context, id string, query scheduler.LogQuery, emit func(scheduler.Output) error) error {
	a, record, err := k.open(id)
	if err != nil {
		return err
	}
	dir, feeds := k.Dir(id), map[string]*feed{}
	var noticed time.Time
	var said string
	for pause := shortestPause; ; pause = min(pause*5/4, time.Second) {
		now := k.look(ctx, dir, record)
		if now.State == spec.Unknown && !query.Follow {
			return fmt.Errorf("read the logs: %s", now.Message)
		}
		events, err := dir.Events()
		if err != nil {
			return err
		}
		var round []timed
		for _, event := range events {
			if event.Text != "" && event.Time.After(noticed) {
				round, noticed = append(round, timed{event.Time, scheduler.Output{Notice: event.Text}}), event.Time
			}
		}
		if now.Message != said && now.Message != "" && query.Follow {
			round = append(round, timed{time.Now(), scheduler.Output{Notice: now.Message}})
		}
		said = now.Message
		last := now.State == "" || !query.Follow
		more, err := readPods(ctx, a, record, now.pods, feeds, query)
		if err != nil && last {
			return err
		}
		round = append(round, more...)
		slices.SortStableFunc(round, func(a, b timed) int { return a.at.Compare(b.at) })
		for _, item := range round {
			if err := emit(item.Output); err != nil {
				return err
			}
			pause = shortestPause
		}
		if last {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// readPods returns what is new in the pods' logs. The kubelet keeps each to about 10 MB.
func readPods(ctx context.Context, a *api, record jobdir.Record, pods []core.Pod, feeds map[string]*feed, query scheduler.LogQuery) (all []timed, err error) {
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			continue
		}
		f := feeds[pod.Name]
		if f == nil {
			f = &feed{}
			f.source.Role, f.source.Replica = taskOf(record, pod)
			feeds[pod.Name] = f
		}
		if f.done {
			continue
		}
		lines, readErr := f.read(ctx, a, pod.Name)
		f.done = readErr == nil && (pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed)
		if readErr != nil && !hasCode(readErr, http.StatusNotFound) && !hasCode(readErr, http.StatusBadRequest) { // gone, or never started
			err = fmt.Errorf("read the log of pod %s: %w", pod.Name, readErr)
		}
		all = append(all, slices.DeleteFunc(lines, func(line timed) bool { return query.Wanted != nil && !query.Wanted(line.Source) })...)
	}
	return all, err
}

func (f *feed) read(ctx context.Context, a *api, pod string) (lines []timed, err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*requestLimit)
	defer cancel()
	resource := "pods/" + pod + "/log?timestamps=true&container=" + containerName
	if !f.after.IsZero() {
		resource += "&sinceTime=" + f.after.UTC().Format(time.RFC3339)
	}
	body, err := a.open(ctx, http.MethodGet, resource, nil, "*/*")
	if err != nil {
		return nil, err
	}
	defer body.Close()
	for reader, repeated := bufio.NewReader(body), f.seen; ; {
		text, err := reader.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		stamp, frame, _ := strings.Cut(text, " ")
		line := timed{Output: scheduler.Output{Source: f.source}}
		var data, stream string
		line.at, err = time.Parse(time.RFC3339Nano, stamp)
		if _, frameErr := fmt.Sscanf(frame, frameFormat, &line.Source.Attempt, &line.Source.Rank, &stream, &data); err != nil || frameErr != nil || line.at.Before(f.after) {
			continue
		}
		if line.at.After(f.after) {
			f.after, f.seen, repeated = line.at, 0, 0
		}
		if repeated--; repeated < 0 {
			line.Source.Stream, line.Data = spec.Stream(stream), []byte(data)
			lines, f.seen = append(lines, line), f.seen+1
		}
	}
}
