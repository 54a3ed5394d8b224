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

// A stopGate gives every rank the same answer to its nth should_stop, with no traffic between replicas until a stop is
// due. It then finds the most calls that any rank has made, and says yes from the next call on.
type stopGate struct {
	mu    sync.Mutex
	calls []int // by local rank
	// yesFrom is 0 until a stop is due.
	yesFrom  int
	shielded sync.Map
}

func (s *stopGate) ask(localRank int, request Request) bool {
	s.shielded.Store(request.PID, request.Shielded)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[localRank]++
	return s.told(localRank)
}

func (s *stopGate) told(localRank int) bool { return s.yesFrom > 0 && s.calls[localRank] >= s.yesFrom }

// AskToStop makes should_stop true. Every replica of the group that is running must call it.
func (s *Server) AskToStop() {
	s.stop.mu.Lock()
	defer s.stop.mu.Unlock()
	most := slices.Max(s.stop.calls)
	ctx, cancel := context.WithTimeout(s.waiting, agreeLimit)
	defer cancel()
	answer, _ := s.ask(ctx, s.ranks[0], ranksync.Call{Agree: &most})
	s.stop.yesFrom = max(most, answer.Count) + 1
}

// Shielded reports whether a process catches SIGTERM only so that it can go on calling should_stop.
func (s *Server) Shielded(pid int) bool {
	is, _ := s.stop.shielded.Load(pid)
	return is == true
}

// ToldToStop reports whether should_stop has returned true to the rank with that local rank.
func (s *Server) ToldToStop(localRank int) bool {
	s.stop.mu.Lock()
	defer s.stop.mu.Unlock()
	return s.stop.told(localRank)
}
