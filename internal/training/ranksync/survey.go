package ranksync

import (
	"context"
	"sync"
	"time"
)

const (
	// While a ruling depends on the ranks' progress, replicas are asked for it at once, and then ever less often.
	firstPause, longestPause = 2 * time.Millisecond, time.Second
	// refreshLimit ends the wait for a replica that may have been lost.
	refreshLimit = 3 * time.Second
)

// A survey asks replicas for their ranks' progress, in rounds. Each replica keeps one call waiting for the next
// round, so a job whose checkpoints are not in question sends nothing more.
type survey struct {
	replicas int

	mu    sync.Mutex
	round int
	// answered has the last round of each replica, by its first rank.
	answered map[int]int
	// begun is closed when a round begins, and heard when a replica answers.
	begun, heard chan struct{}
	timer        *time.Timer // nil unless another round is due
	pause        time.Duration
}

func newSurvey(replicas int) *survey {
	return &survey{replicas: replicas, answered: map[int]int{}, begun: make(chan struct{}), heard: make(chan struct{})}
}

func renew(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}

// begin starts a round. The lock must be held.
func (s *survey) begin() {
	s.round++
	renew(&s.begun)
}

// hurry starts a round now, and has the next ones follow quickly.
func (s *survey) hurry() {
	s.want(false)
	s.mu.Lock()
	s.pause = 0
	s.begin()
	s.mu.Unlock()
	s.want(true)
}

// want says whether there is to be another round.
func (s *survey) want(another bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !another && s.timer != nil:
		s.timer.Stop()
		s.timer = nil
	case another && s.timer == nil:
		s.pause = min(max(firstPause, s.pause*3/2), longestPause)
		s.timer = time.AfterFunc(s.pause, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.timer = nil
			s.begin()
		})
	}
}

func (s *survey) record(replica, round int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered[replica] = max(s.answered[replica], round)
	renew(&s.heard)
}

// next waits for a round after the given one, and returns it.
func (s *survey) next(ctx context.Context, after int) (int, error) {
	for {
		s.mu.Lock()
		round, begun := s.round, s.begun
		s.mu.Unlock()
		if round > after {
			return round, nil
		}
		select {
		case <-begun:
		case <-ctx.Done():
			return 0, errOver
		}
	}
}

// refresh returns once every replica has said where its ranks are by now. It waits for agents, never for ranks.
func (s *survey) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshLimit)
	defer cancel()
	s.mu.Lock()
	s.begin()
	for round := s.round; ctx.Err() == nil && s.count(round) < s.replicas; s.mu.Lock() {
		heard := s.heard
		s.mu.Unlock()
		select {
		case <-heard:
		case <-ctx.Done():
		}
	}
	s.mu.Unlock()
}

func (s *survey) count(round int) (replicas int) {
	for _, answered := range s.answered {
		if answered >= round {
			replicas++
		}
	}
	return replicas
}
