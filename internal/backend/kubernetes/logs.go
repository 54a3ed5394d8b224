package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A feed is one pod's log, as far as it has been read.
type feed struct {
	source scheduler.Source
	// after is the time of the last frame, and next the number of the one to come.
	after time.Time
	next  int
	done  bool
}

type timed struct {
	at time.Time
	// gap marks a notice that output is missing.
	gap bool
	scheduler.Output
}

// Logs reads the pods' logs in rounds. Unlike a stream, that needs no special case
// for a pod that is replaced, a connection that drops, or the order of lines.
func (k *kubernetes) Logs(ctx context.Context, id string, query jobdir.LogQuery, emit func(scheduler.Output) error) error {
	a, record, err := k.open(id)
	if err != nil {
		return err
	}
	dir, feeds := k.Dir(id), map[string]*feed{}
	var noticed time.Time
	var said string
	for pause, first := shortestPause, true; ; pause, first = min(pause*5/4, time.Second), false {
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
				notice := scheduler.Output{Notice: event.Text, Gap: event.Gap, Failure: event.Failure}
				round, noticed = append(round, timed{at: event.Time, Output: notice}), event.Time
			}
		}
		if now.Message != said && now.Message != "" && query.Follow {
			round = append(round, timed{at: time.Now(), Output: scheduler.Output{Notice: now.Message}})
		}
		said = now.Message
		last := now.State == "" || !query.Follow
		more, err := readPods(ctx, a, record, now.pods, feeds, query)
		if err != nil && last {
			return err
		}
		round = append(round, more...)
		onVolume := record.Config.Text("volume") != ""
		// On a volume, a replacement pod plays its predecessor's output again.
		replaced := !onVolume && slices.ContainsFunc(events, func(e journal.Event) bool { return e.Kind == journal.Requeued })
		if first && len(events) > 0 && (replaced || len(now.pods) < len(record.Request.Tasks) && now.State == "") {
			round = append(round, missing(time.Time{}, "a pod of this job was deleted, and its log with it"))
		}
		if first && last && onVolume && slices.ContainsFunc(round, func(item timed) bool { return item.gap }) {
			return k.logsFromVolume(ctx, record, query, emit)
		}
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

func missing(at time.Time, why string) timed {
	return timed{at: at, gap: true, Output: scheduler.Output{Gap: true, Notice: "WARNING: output is missing: " + why + "; a job with -cfg volume=CLAIM keeps it, for corral log without -t"}}
}

// logsFromVolume fetches the job's log files, and plays them as a local job's.
func (k *kubernetes) logsFromVolume(ctx context.Context, record jobdir.Record, query jobdir.LogQuery, emit func(scheduler.Output) error) error {
	dir := k.Dir(record.Handle.ID)
	landing, err := os.MkdirTemp(string(dir), "logs")
	if err != nil {
		return err
	}
	defer os.RemoveAll(landing)
	record.Request.LogDir, query.Follow = filepath.Join(landing, "logs"), false
	if err := k.Copy(ctx, record.Handle.ID, logDirOf(record.Job), record.Request.LogDir); err != nil {
		return fmt.Errorf("fetch the logs from the volume: %w", err)
	}
	return k.Play(ctx, dir, record, query, emit)
}

// readPods returns what is new in the pods' logs.
func readPods(ctx context.Context, a *api, record jobdir.Record, pods []core.Pod, feeds map[string]*feed, query jobdir.LogQuery) (all []timed, err error) {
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
		for _, line := range lines {
			stream, dropped := strings.CutSuffix(string(line.Source.Stream), droppedSuffix)
			if line.Source.Stream = spec.Stream(stream); !line.gap && query.Wanted != nil && !query.Wanted(line.Source) {
				continue
			} else if dropped {
				line.Output = scheduler.Output{Notice: string(line.Data), Gap: true}
			}
			all = append(all, line)
		}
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
	frames := map[int]timed{}
	for reader := bufio.NewReader(body); ; {
		text, err := reader.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return f.order(pod, frames), nil
		} else if err != nil {
			return nil, err
		}
		if number, line, isFrame := f.parse(text); isFrame && number >= f.next && frames[number].Data == nil {
			frames[number] = line
		}
	}
}

func (f *feed) parse(text string) (number int, line timed, isFrame bool) {
	words := strings.SplitN(strings.TrimSuffix(text, "\n"), " ", 8) // a time, then frameFormat
	if len(words) < 8 || words[2] != "attempt" || words[4] != "rank" {
		return 0, line, false
	}
	var errs [5]error
	var data string
	line.Source = f.source
	line.at, errs[0] = time.Parse(time.RFC3339Nano, words[0])
	number, errs[1] = strconv.Atoi(words[1])
	line.Source.Attempt, errs[2] = strconv.Atoi(words[3])
	line.Source.Rank, errs[3] = strconv.Atoi(words[5])
	data, errs[4] = strconv.Unquote(words[7])
	line.Source.Stream, line.Data = spec.Stream(words[6]), []byte(data)
	return number, line, errors.Join(errs[:]...) == nil
}

// order returns frames by number, with a notice for each gap.
func (f *feed) order(pod string, frames map[int]timed) (lines []timed) {
	for _, number := range slices.Sorted(maps.Keys(frames)) {
		line := frames[number]
		if line.at.Before(f.after) { // it follows one that was repeated
			line.at = f.after
		}
		if number > f.next {
			lines = append(lines, missing(line.at, fmt.Sprintf("the kubelet has rotated about %d lines out of the log of pod %s", number-f.next, pod)))
		}
		lines, f.after, f.next = append(lines, line), line.at, number+1
	}
	return lines
}
