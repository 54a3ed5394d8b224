package ranksync

import (
	"context"
	"sync"
	"time"
)

const (
	// While a decision depends on the ranks' progress, replicas are polled at once, and then less and less often.
	firstPause, longestPause = 2 * time.Millisecond, time.Second
	// refreshLimit ends the wait for a replica that may have been lost.
	refreshLimit = 3 * time.Second
)

// A poller asks replicas for their ranks' progress, in rounds. Each replica keeps one call waiting for the next round,
// so a job whose checkpoints are not in question sends nothing more.
type poller struct {
	replicas int

	mu    sync.Mutex
	round int
	// answered has the last round of each replica, by its first rank.
	answered map[int]int
	// Each of these is closed and replaced when its event happens.
	roundBegun, replicaAnswered chan struct{}
	timer                       *time.Timer // nil unless another round is due
	pause                       time.Duration
}

func newPoller(replicas int) *poller {
	return &poller{
		replicas: replicas, answered: map[int]int{},
		roundBegun: make(chan struct{}), replicaAnswered: make(chan struct{}),
	}
}

func broadcast(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}

// begin starts a round. The lock must be held.
func (p *poller) begin() {
	p.round++
	broadcast(&p.roundBegun)
}

// pollNow starts a round now, and has the next ones follow quickly.
func (p *poller) pollNow() {
	p.schedule(false)
	p.mu.Lock()
	p.pause = 0
	p.begin()
	p.mu.Unlock()
	p.schedule(true)
}

// schedule sets or cancels the timer of the next round.
func (p *poller) schedule(another bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !another && p.timer != nil:
		p.timer.Stop()
		p.timer = nil
	case another && p.timer == nil:
		p.pause = min(max(firstPause, p.pause*3/2), longestPause)
		p.timer = time.AfterFunc(p.pause, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.timer = nil
			p.begin()
		})
	}
}

func (p *poller) record(replica, round int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answered[replica] = max(p.answered[replica], round)
	broadcast(&p.replicaAnswered)
}

// next waits for a round after the given one, and returns it.
func (p *poller) next(ctx context.Context, after int) (int, error) {
	for {
		p.mu.Lock()
		round, begun := p.round, p.roundBegun
		p.mu.Unlock()
		if round > after {
			return round, nil
		}
		select {
		case <-begun:
		case <-ctx.Done():
			return 0, errAttemptOver
		}
	}
}

// refresh returns once every replica has sent its ranks' current progress. It waits for agents, never for ranks.
func (p *poller) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshLimit)
	defer cancel()
	p.mu.Lock()
	p.begin()
	for round := p.round; ctx.Err() == nil && p.count(round) < p.replicas; p.mu.Lock() {
		heard := p.replicaAnswered
		p.mu.Unlock()
		select {
		case <-heard:
		case <-ctx.Done():
		}
	}
	p.mu.Unlock()
}

func (p *poller) count(round int) (replicas int) {
	for _, answered := range p.answered {
		if answered >= round {
			replicas++
		}
	}
	return replicas
}
