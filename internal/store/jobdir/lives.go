package jobdir

import (
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/spec"
)

// A job comes back at most mostLives times, and not after mostBriefLosses lives in a
// row that were lost within briefLife: those are more likely its own doing than bad luck.
const (
	mostLives       = 500
	mostBriefLosses = 5
	briefLife       = 10 * time.Minute
)

// Saves is the file of the job's journal.Saves, which all its lives share.
func (d Dir) Saves() string { return d.file("saves.json") }

// Ending returns how a life's coordinator saw it end. One that recorded no ending was lost, unless it never began.
func (d Dir) Ending(life int) (ending *journal.Event, lasted time.Duration) {
	events, _ := (&journal.Reader{Path: d.Journal(life)}).Next() // a damaged journal is no reason to go on
	if len(events) == 0 {
		return nil, 0
	}
	if ending = journal.Ending(events); ending == nil {
		ending = &journal.Event{State: spec.Failed, Failure: &spec.Failure{Reason: spec.ReasonNodeLost, ExitCode: 1}}
	}
	return ending, events[len(events)-1].Time.Sub(events[0].Time)
}

// ComesBack reports whether another life is to follow one that is over: after a pre-emption and, if allowed, after a loss.
func (d Dir) ComesBack(app spec.App, life int, afterLoss bool) bool {
	ending, _ := d.Ending(life)
	if cancelled, _ := d.CancelRequested(); cancelled || ending == nil || !ending.Interrupts() || !journal.Requeues(app) || life >= mostLives {
		return false
	}
	if ending.Failure.Reason == spec.ReasonPreempted {
		return true
	}
	for back := range mostBriefLosses {
		ending, lasted := d.Ending(life - back)
		if ending == nil || ending.Failure == nil || ending.Failure.Reason != spec.ReasonNodeLost || lasted > briefLife {
			return afterLoss
		}
	}
	return false
}
