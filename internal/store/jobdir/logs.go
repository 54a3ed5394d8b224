package jobdir

import (
	"context"
	"slices"

	"github.com/corral-ml/corral/internal/host/poll"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A LogQuery selects output.
type LogQuery struct {
	// Wanted picks the sources.
	Wanted func(scheduler.Source) bool
	// WholeLines holds each line back until it ends, unless it is a progress bar.
	WholeLines bool
	// Follow goes on until the job has ended.
	Follow bool
}

// Logs implements backend.Scheduler.
func (s Store) Logs(ctx context.Context, id string, query LogQuery, emit func(scheduler.Output) error) error {
	dir, record, err := s.Open(id)
	if err != nil {
		return err
	}
	return s.Play(ctx, dir, record, query, emit)
}

// Play is Logs for a job that is open.
func (s Store) Play(ctx context.Context, dir Dir, record Record, query LogQuery, emit func(scheduler.Output) error) error {
	wanted := func(source logs.Source) bool { return query.Wanted == nil || query.Wanted(scheduler.Source(source)) }
	player := logs.NewPlayer(dir.LogDir(record), record.App, wanted, query.WholeLines, func(chunk logs.Chunk) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if chunk.Notice != "" {
			return emit(scheduler.Output{Notice: chunk.Notice, Gap: true})
		}
		return emit(scheduler.Output{Source: scheduler.Source(chunk.Source), Data: chunk.Data})
	})
	defer player.Close()
	var said string
	for journals, pacer := readJournals(dir), new(poll.Pacer); ; {
		var presence Presence
		if query.Follow {
			presence = s.Probe(ctx, dir, record)
		}
		changed, err := playRound(journals, player, emit)
		if err == nil && presence.State != spec.Running && presence.Message != "" && presence.Message != said {
			err = emit(scheduler.Output{Notice: presence.Message})
		}
		if said = presence.Message; err != nil {
			return err
		} else if presence.State == "" {
			return player.Finish()
		}
		if err := pacer.Wait(ctx, changed); err != nil {
			return err
		}
	}
}

// playRound plays what is new, with each notice in its place among the output.
func playRound(journals journals, player *logs.Player, emit func(scheduler.Output) error) (changed bool, err error) {
	// The logs are looked at after the journals, so no output from before a notice is missing.
	events, err := journals.next()
	if err != nil {
		return false, err
	}
	if changed, err = player.Refresh(); err != nil {
		return false, err
	}
	slices.SortStableFunc(events, func(a, b journal.Event) int { return a.Time.Compare(b.Time) })
	for _, event := range events {
		if changed = true; event.Text == "" {
			continue
		}
		if err := player.Play(event.Time); err != nil {
			return false, err
		}
		if err := emit(scheduler.Output{Notice: event.Text, Failure: event.Failure}); err != nil {
			return false, err
		}
	}
	return changed, player.PlayAll()
}
