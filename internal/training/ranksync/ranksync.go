// Package ranksync does, beside the coordinator, what a job's ranks must do as one: it
// commits their checkpoints, holds their meetings, and fixes the step at which they stop.
package ranksync

import (
	"context"
	"errors"
	"sync"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

var errOver = errors.New("this attempt is over")

// A Service is safe for concurrent use.
type Service struct {
	Job string
	// Catalog returns a team's, not yet loaded.
	Catalog func(Group) (*checkpoint.Catalog, error)

	mu       sync.Mutex
	attempts map[string]*attempt // the latest, by run
}

type attempt struct {
	Group
	// over ends when every replica has closed, or another attempt has begun.
	over context.Context
	end  context.CancelFunc
	*meetings
	*assembly
}

// Answer blocks for as long as the call takes.
func (h *Service) Answer(call Call) (answer Answer) {
	a, err := h.attemptOf(call.Group)
	if err == nil {
		answer, err = a.answer(call)
		answer.Committed = a.untold.Swap(false)
	}
	if answer.ID = call.ID; err != nil {
		answer.Error = err.Error()
	}
	return answer
}

func (h *Service) attemptOf(team Group) (*attempt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	last := h.attempts[team.Run]
	var own *run
	switch {
	case last == nil:
		own = &run{job: h.Job, open: func() (*checkpoint.Catalog, error) { return h.Catalog(team) }}
	case last.Attempt == team.Attempt:
		return last, nil
	case last.Attempt > team.Attempt:
		return nil, errOver
	default:
		last.finish() // a replica that was lost has not closed
		own = last.run
	}
	a := &attempt{Group: team, meetings: newMeetings(team), assembly: newAssembly(own, team)}
	a.over, a.end = context.WithCancel(context.Background())
	if h.attempts == nil {
		h.attempts = map[string]*attempt{}
	}
	h.attempts[team.Run] = a
	return a, nil
}

func (a *attempt) answer(call Call) (answer Answer, err error) {
	// A meeting's news matters only to drafts, and any that comes too early is sent again in a survey.
	if call.Finished || call.Progress != nil && (call.Meet == nil || a.active.Load()) {
		a.advance(a.over, call.Rank, call.Progress, call.Finished)
	}
	switch {
	case call.Survey != nil:
		a.survey.record(call.Rank, *call.Survey)
		answer.Count, err = a.survey.next(a.over, *call.Survey)
	case call.Claim:
		answer.Token, err = a.token(a.over)
	case call.Checkpoint:
		answer.Manifest, err = a.checkpointFor(a.over, call.Rank)
	case call.Offer != nil:
		answer.Name, answer.Copies, err = a.offer(a.over, call.Rank, *call.Offer)
	case call.Stored != nil:
		answer.Copies, err = a.stored(a.over, call.Rank, *call.Stored)
	case call.Meet != nil:
		answer.Data, err = a.meet(a.over, call.Rank, *call.Meet)
	case call.Finished:
		a.leave(call.Rank, true)
	case call.Stopped:
		a.leave(call.Rank, false)
	case call.Agree != nil:
		answer.Count = a.agree(a.over, call.Rank, *call.Agree)
	case call.Close && a.close(call.Rank):
		a.finish()
	}
	return answer, err
}

func (a *attempt) finish() {
	a.end()
	a.settle()
}
