package rankapi

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corral-ml/corral/internal/training/ranksync"
)

// agreeLimit ends the wait for a replica that may have been lost.
const agreeLimit = 3 * time.Second

// A stopper gives every rank the same answer to its nth should_stop, with no call
// between replicas until a stop is due. It then finds the most calls that any rank has
// made, and says yes from the next one on.
type stopper struct {
	mu    sync.Mutex
	calls []int // by place
	// yesFrom is 0 until a stop is due.
	yesFrom  int
	shielded sync.Map
}

func (s *stopper) ask(place int, request Request) bool {
	s.shielded.Store(request.PID, request.Shielded)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[place]++
	return s.told(place)
}

func (s *stopper) told(place int) bool { return s.yesFrom > 0 && s.calls[place] >= s.yesFrom }

// AskToStop makes should_stop true. Every replica of the team that is running must call it.
func (s *Server) AskToStop() {
	s.stop.mu.Lock()
	defer s.stop.mu.Unlock()
	most := slices.Max(s.stop.calls)
	ctx, cancel := context.WithTimeout(s.waiting, agreeLimit)
	defer cancel()
	answer, _ := s.ask(ctx, s.ranks[0], ranksync.Call{Agree: &most})
	s.stop.yesFrom = max(most, answer.Count) + 1
}

// Shielded reports whether a process outlives SIGTERM only so that it can ask should_stop.
func (s *Server) Shielded(pid int) bool {
	is, _ := s.stop.shielded.Load(pid)
	return is == true
}

// ToldToStop reports whether should_stop has returned true to the rank with that local rank.
func (s *Server) ToldToStop(place int) bool {
	s.stop.mu.Lock()
	defer s.stop.mu.Unlock()
	return s.stop.told(place)
}
