package ranksync

import (
	"context"
	"fmt"
	"sync"
)

// meetings pairs each rank's first barrier or broadcast with the others' first, and so on.
type meetings struct {
	ranks, replicas int

	mu       sync.Mutex
	open     map[int]*meeting
	attended map[int]int // by rank
	// gone holds the ranks that have exited, and whether they had finished.
	gone map[int]bool

	// Replicas are known by their first ranks.
	voted, closed map[int]bool
	greatest      int
	agreed        chan struct{}
}

type meeting struct {
	Meeting
	first, arrived int
	done           chan struct{}
	err            error
}

func newMeetings(team Group) *meetings {
	return &meetings{
		ranks: team.Ranks, replicas: team.Replicas, open: map[int]*meeting{}, attended: map[int]int{}, gone: map[int]bool{},
		voted: map[int]bool{}, closed: map[int]bool{}, agreed: make(chan struct{}),
	}
}

func (m *meetings) meet(ctx context.Context, rank int, with Meeting) ([]byte, error) {
	joined := m.arrive(rank, with)
	select {
	case <-joined.done:
		return joined.Data, joined.err
	case <-ctx.Done():
		return nil, errOver
	}
}

func (m *meetings) arrive(rank int, with Meeting) *meeting {
	m.mu.Lock()
	defer m.mu.Unlock()
	number := m.attended[rank]
	m.attended[rank]++
	g := m.open[number]
	if g == nil {
		g = &meeting{Meeting: with, first: rank, done: make(chan struct{})}
		m.open[number] = g
		for gone := range m.gone {
			m.failWithout(gone, number)
		}
	}
	switch g.arrived++; {
	case g.err != nil:
	case g.Kind != with.Kind:
		g.fail(fmt.Errorf("rank %d is at a %s and rank %d at a %s; every rank must make these calls in the same order", rank, with.Kind, g.first, g.Kind))
	default:
		if with.Data != nil {
			g.Data = with.Data
		}
		if g.arrived == m.ranks {
			delete(m.open, number)
			close(g.done)
		}
	}
	return g
}

func (g *meeting) fail(err error) {
	if g.err == nil {
		g.err = err
		close(g.done)
	}
}

func (m *meetings) failWithout(rank, number int) {
	if g := m.open[number]; m.attended[rank] <= number {
		why := "rank %d finished without reaching this %s; every rank must call it"
		if !m.gone[rank] {
			why = "rank %d was stopped before it reached this %s; to outlive the warning, every rank must call should_stop"
		}
		g.fail(fmt.Errorf(why, rank, g.Kind))
	}
}

func (m *meetings) leave(rank int, finished bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gone[rank] = finished
	for number := range m.open {
		m.failWithout(rank, number)
	}
}

func (m *meetings) agree(ctx context.Context, replica, count int) int {
	m.mu.Lock()
	m.vote(replica, count)
	m.mu.Unlock()
	select {
	case <-m.agreed:
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.greatest
}

func (m *meetings) vote(replica, count int) {
	if m.voted[replica] {
		return
	}
	if m.voted[replica], m.greatest = true, max(m.greatest, count); len(m.voted) == m.replicas {
		close(m.agreed)
	}
}

// close reports whether the replica was the last to.
func (m *meetings) close(replica int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.vote(replica, 0)
	m.closed[replica] = true
	return len(m.closed) == m.replicas
}
