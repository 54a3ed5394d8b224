package jobdir

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

// A Presence is what a scheduler knows of a job.
type Presence struct {
	// State is Pending, Running, Unknown, or empty once nothing of the job is left.
	State     spec.State
	Message   string
	Suspended bool
	// Ending is how the scheduler saw it end. It counts if the job recorded none, or
	// if it Overrules that: the job cannot tell why it was sent SIGTERM.
	Ending    *journal.Event
	Overrules bool
}

// ProbeLock is the Probe for jobs whose keeper runs on the submitting machine.
func ProbeLock(_ context.Context, dir Dir, record Record) Presence {
	switch alive, err := dir.Alive(); {
	case err != nil:
		return Presence{State: spec.Unknown, Message: err.Error()}
	case alive:
		return Presence{State: spec.Running}
	}
	if host, _ := os.Hostname(); host != record.Request.Host && record.Request.Host != "" {
		// Some shared file systems keep each host's locks to itself.
		if events, _ := dir.Events(); !slices.ContainsFunc(events, isEnding) {
			return Presence{State: spec.Unknown, Message: fmt.Sprintf("it was started on %s; ask there", record.Request.Host)}
		}
	}
	return Presence{}
}

func isEnding(event journal.Event) bool { return event.Kind == journal.Ended }

// journals reads the coordinators' journals and the keeper's.
type journals struct {
	dir     Dir
	readers map[string]*journal.Reader
}

func readJournals(dir Dir) journals { return journals{dir, map[string]*journal.Reader{}} }

// next returns the new events, the keeper's last, without the endings of lives that another has followed.
func (j journals) next() (all []journal.Event, err error) {
	var paths []string
	for _, life := range j.dir.Lives() {
		paths = append(paths, j.dir.Journal(life))
	}
	for i, path := range append(paths, j.dir.KeeperJournal()) {
		if j.readers[path] == nil {
			j.readers[path] = &journal.Reader{Path: path}
		}
		events, err := j.readers[path].Next()
		if err != nil {
			return nil, err
		}
		if i < len(paths)-1 {
			events = slices.DeleteFunc(events, isEnding)
		}
		all = append(all, events...)
	}
	return all, nil
}

// Events returns all that the job has recorded.
func (d Dir) Events() ([]journal.Event, error) { return readJournals(d).next() }

// Status implements backend.Scheduler.
func (s Store) Status(ctx context.Context, id string) (spec.AppStatus, error) {
	dir, record, err := s.Open(id)
	if err != nil {
		return spec.AppStatus{}, err
	}
	// In this order, the journals of a job that is gone are complete.
	presence := s.Probe(ctx, dir, record)
	events, err := dir.Events()
	if err != nil {
		return spec.AppStatus{}, err
	}
	if _, err := s.find(id); err != nil {
		return spec.AppStatus{}, err // deleted meanwhile
	}
	var postscript string // a notice from after the ending
	if n := len(events); n > 1 && isEnding(events[n-2]) && events[n-1].Kind == journal.Noticed && record.Request.Workspace != nil {
		postscript = events[n-1].Text
	}
	ending := ending(dir, record, events, presence)
	if events = slices.DeleteFunc(events, isEnding); presence.State == "" {
		events = append(events, ending)
	}
	status := journal.Replay(record.App, events)
	status.Handle, status.Submitted, status.LogDir = record.Handle, record.Submitted, dir.LogDir(record)
	if f := status.Failure; f != nil && record.Request.Workspace != nil && s.Remote {
		f.Hint = record.Request.Workspace.Blame(f.Message + "\n" + strings.Join(f.Output, "\n"))
	}
	if s.Remote {
		status.LogDir = "corral log " + record.Handle.String()
		for _, f := range []*spec.Failure{status.Failure, status.LastRestart} {
			if f != nil {
				f.Log = "" // a path on another machine
			}
		}
	}
	switch {
	case presence.State == spec.Unknown || presence.State == spec.Pending:
		status.State, status.Message, status.Suspended = presence.State, presence.Message, presence.Suspended
	case status.State.Terminal():
		status.Message = postscript
	case status.State == spec.Pending && len(events) == 1:
		status.Message = events[0].Text // the keeper's, on a wait for GPUs
	}
	return status, nil
}

func wasCancelled(dir Dir, events []journal.Event) bool {
	asked, _ := dir.CancelRequested()
	return asked || slices.ContainsFunc(events, func(e journal.Event) bool { return isEnding(e) && e.State == spec.Cancelled })
}

// ending returns how the job ended, supposing that it has.
func ending(dir Dir, record Record, events []journal.Event, presence Presence) journal.Event {
	recorded := slices.IndexFunc(events, isEnding)
	preempted := recorded >= 0 && events[recorded].Failure != nil && events[recorded].Failure.Reason == spec.ReasonPreempted
	if preempted && journal.Requeues(record.App) && wasCancelled(dir, events) {
		return journal.Event{Kind: journal.Ended, State: spec.Cancelled, Time: events[recorded].Time} // it would have come back
	}
	if recorded >= 0 && (!presence.Overrules || events[recorded].State == spec.Succeeded) {
		return events[recorded]
	}
	end := journal.Event{State: spec.Failed, Failure: &spec.Failure{
		Reason: spec.ReasonNodeLost, Hostname: record.Request.Host, ExitCode: 1,
		Message: "the job's processes vanished without recording an ending, as after a reboot or with a full disk",
	}}
	if presence.Ending != nil {
		end = *presence.Ending
	}
	if recorded >= 0 && end.Failure != nil && end.Failure.Reason == spec.ReasonTimeout {
		failure := *end.Failure
		failure.Attempt, failure.Hint, end.Failure = attemptOf(events[recorded]), events[recorded].LimitHint, &failure
	}
	if end.Kind, end.Time = journal.Ended, record.Submitted; len(events) > 0 {
		end.Time = events[len(events)-1].Time
	}
	if printed := lastWritten(dir.LogDir(record)); printed.After(end.Time) {
		end.Time = printed // a journal can be silent for weeks
	}
	said := logs.LastLines(dir.OwnLog())
	if telling := slices.DeleteFunc(slices.Clone(said), func(line string) bool { return strings.HasPrefix(line, "srun: ") }); len(telling) > 0 {
		said = telling // srun only reports what followed
	}
	if end.Failure != nil && len(said) > 0 {
		failure := *end.Failure
		failure.Output, failure.Log, end.Failure = said[max(0, len(said)-5):], dir.OwnLog(), &failure
	}
	return end
}

func attemptOf(ending journal.Event) int {
	if ending.Failure == nil {
		return 0
	}
	return ending.Failure.Attempt
}

// lastWritten returns the latest time at which a file under root was written.
func lastWritten(root string) (latest time.Time) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
		return nil
	})
	return latest
}
