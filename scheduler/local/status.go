package local

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/corral-ml/corral/internal/jobdir"
	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/logs"
	"github.com/corral-ml/corral/internal/poll"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// journals reads the coordinator's journal and the keeper's.
type journals struct {
	dir                 jobdir.Dir
	coordinator, keeper journal.Reader
}

func journalsOf(dir jobdir.Dir) *journals {
	return &journals{dir: dir, coordinator: journal.Reader{Path: dir.Journal()}, keeper: journal.Reader{Path: dir.KeeperJournal()}}
}

// next returns the new events of each. If alive is false, there will be no more.
func (j *journals) next() (coordinator, keeper []journal.Event, alive bool, err error) {
	if alive, err = j.dir.Alive(); err != nil {
		return nil, nil, false, err
	}
	if coordinator, err = j.coordinator.Next(); err == nil {
		keeper, err = j.keeper.Next()
	}
	return coordinator, keeper, alive, err
}

func (l local) Status(_ context.Context, id string) (spec.AppStatus, error) {
	dir, record, err := l.open(id)
	if err != nil {
		return spec.AppStatus{}, err
	}
	coordinator, keeper, alive, err := journalsOf(dir).next()
	if err != nil {
		return spec.AppStatus{}, err
	}
	events := slices.Concat(coordinator, keeper)
	isEnding := func(event journal.Event) bool { return event.Kind == journal.Ended }
	if alive {
		events = slices.DeleteFunc(events, isEnding)
	}
	host, _ := os.Hostname()
	vanished := !alive && !slices.ContainsFunc(events, isEnding)
	if vanished && host == record.Request.Host {
		events = append(events, disappearance(record, events))
	}
	status := journal.Replay(record.App, events)
	status.Handle, status.Submitted, status.LogDir = record.Handle, record.Submitted, dir.LogDir(record)
	switch {
	case vanished && host != record.Request.Host:
		// Some shared file systems keep each host's locks to itself.
		status.State, status.Message = spec.Unknown, fmt.Sprintf("it was started on %s; ask there", record.Request.Host)
	case status.State == spec.Pending && len(coordinator) == 0 && len(keeper) > 0:
		status.Message = keeper[0].Text
	}
	return status, nil
}

// disappearance is the ending of a job whose processes recorded none.
func disappearance(record jobdir.Record, events []journal.Event) journal.Event {
	lastSeen := record.Submitted
	if len(events) > 0 {
		lastSeen = events[len(events)-1].Time
	}
	return journal.Event{Time: lastSeen, Kind: journal.Ended, State: spec.Failed, Failure: &spec.Failure{
		Reason: spec.ReasonNodeLost, Hostname: record.Request.Host, ExitCode: 1,
		Message: "the job's processes vanished without recording an ending, as after a reboot or with a full disk",
	}}
}

func (l local) Logs(ctx context.Context, id string, query scheduler.LogQuery, emit func(scheduler.Output) error) error {
	dir, record, err := l.open(id)
	if err != nil {
		return err
	}
	wanted := func(source logs.Source) bool { return query.Wanted == nil || query.Wanted(scheduler.Source(source)) }
	player := logs.NewPlayer(dir.LogDir(record), record.App, wanted, query.WholeLines, func(chunk logs.Chunk) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return emit(scheduler.Output{Source: scheduler.Source(chunk.Source), Data: chunk.Data})
	})
	defer player.Close()
	for journals, pacer := journalsOf(dir), new(poll.Pacer); ; {
		alive, changed, err := playRound(journals, player, emit)
		switch {
		case err != nil:
			return err
		case !alive || !query.Follow:
			return player.Finish()
		}
		if err := pacer.Wait(ctx, changed); err != nil {
			return err
		}
	}
}

// playRound plays what is new, with each notice in its place among the output.
func playRound(journals *journals, player *logs.Player, emit func(scheduler.Output) error) (alive, changed bool, err error) {
	// The logs are looked at after the journals, so no output from before a notice is missing.
	coordinator, keeper, alive, err := journals.next()
	if err != nil {
		return false, false, err
	}
	if changed, err = player.Refresh(); err != nil {
		return false, false, err
	}
	for _, event := range slices.Concat(keeper, coordinator) {
		if changed = true; event.Text == "" {
			continue
		}
		if err := player.Play(event.Time); err != nil {
			return false, false, err
		}
		if err := emit(scheduler.Output{Notice: event.Text}); err != nil {
			return false, false, err
		}
	}
	return alive, changed, player.PlayAll()
}
