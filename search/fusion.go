package search

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/search/fused"
	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/search/graph"
	"github.com/corral-ml/corral/spec"
)

const (
	defaultBatch = 8
	defaultWait  = time.Second
	// leaveWithin is how long a member that is no longer wanted may keep its batch's worker from saying that it has left.
	leaveWithin = 10 * time.Second
)

// fusion is the cgo engine's back end: graphs, with several models to a worker.
type fusion struct {
	*graphs
	// arriving counts the attempts that are on their way to the queue.
	arriving atomic.Int64

	// mu comes before the ledger's lock.
	mu    sync.Mutex
	queue fused.Queue[*member]
	free  int
	alarm *time.Timer
}

// A member is an attempt in the queue, or in a batch.
type member struct {
	*attempt
	ctx   context.Context
	graph *graph.Graph
	// ended takes its one outcome.
	ended chan error
	// left says that the worker has done with it.
	left atomic.Bool
}

func (m *member) leave(err error) {
	select {
	case m.ended <- err:
	default:
	}
}

func newFusion(s *setup) (backEnd, error) {
	own, err := newGraphs(s)
	if err != nil {
		return nil, err
	}
	s.MaxConcurrency, s.BatchWaitingTime = cmp.Or(s.MaxConcurrency, defaultBatch), cmp.Or(s.BatchWaitingTime, new(spec.Duration(defaultWait)))
	b := &fusion{graphs: own.(*graphs), free: s.Concurrency}
	if b.queue.Most, b.queue.Wait = s.MaxConcurrency, time.Duration(*s.BatchWaitingTime); b.network.Declared {
		s.slots *= s.MaxConcurrency
	}
	return b, nil
}

func (b *fusion) start(a *attempt) {
	b.arriving.Add(1)
	arrived := sync.OnceFunc(func() { b.arriving.Add(-1) })
	b.launch(a, func(ctx context.Context) error {
		g, err := b.prepare(ctx, a, func() { arrived(); b.dispatch() })
		m := &member{attempt: a, ctx: ctx, graph: g, ended: make(chan error, 1)}
		if g != nil {
			b.mu.Lock()
			b.queue.Add(m, b.pipelineOf(m), time.Now())
			b.mu.Unlock()
		}
		arrived()
		if b.dispatch(); g == nil {
			return err
		}
		select {
		case err := <-m.ended:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

func (b *fusion) pipelineOf(m *member) string {
	if !b.network.Declared || m.solo {
		return ""
	}
	return "data" + trial.Key(string(m.task.Params), b.network.Pipeline)
}

// dispatch gives each free worker a batch, if one is due.
func (b *fusion) dispatch() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue.Drop(func(m *member) bool { return m.ctx.Err() != nil })
	for b.free > 0 {
		closed := look(b.ledger, func() bool { return b.ledger.room() == 0 && b.arriving.Load() == 0 })
		members, due := b.queue.Take(b.free, closed, time.Now())
		if b.alarm != nil {
			b.alarm.Stop()
		}
		if members == nil {
			if due > 0 {
				b.alarm = time.AfterFunc(due, b.dispatch)
			}
			return
		}
		b.free--
		b.running.Go(func() { // each member's own wait keeps the count above zero
			b.train(members)
			b.mu.Lock()
			b.free++
			b.mu.Unlock()
			b.dispatch()
		})
	}
}

func (b *fusion) train(members batch) {
	slices.SortFunc(members, func(x, y *member) int { return x.id - y.id })
	ctx, cancel := members.watch()
	defer cancel(nil)
	task, candidates := members[0].task, make([]*graph.Graph, len(members))
	for i, m := range members {
		candidates[i] = m.graph
	}
	shared, rests := fused.Split(candidates)
	b.ledger.update(func() {
		for _, m := range members {
			m.company, m.note = len(members)-1, b.explain(m, members, shared)
		}
	})
	var listener trial.Listener = members[0].attempt
	if task.Source = rests[0].Source(); len(members) > 1 {
		if listener, task.Source = members, ""; shared != nil {
			task.Source = shared.Source()
		}
		for i, m := range members {
			own := m.task
			if own.Source = m.graph.Source(); shared != nil {
				own.Rest = rests[i].Source()
			}
			task.Members = append(task.Members, own)
		}
	}
	err := b.runner.Run(ctx, task, listener)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err == nil && len(members) > 1 {
		err = &trial.Failure{Reason: spec.ReasonError, Message: "was in a batch that ended before it did"}
	}
	for _, m := range members {
		m.leave(err)
	}
}

// watch returns a context that ends when no member is wanted, or one that is not holds up the others.
func (members batch) watch() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var unwanted atomic.Int64
	for _, m := range members {
		context.AfterFunc(m.ctx, func() {
			if unwanted.Add(1) == int64(len(members)) {
				cancel(nil)
			}
			select {
			case <-ctx.Done():
			case <-time.After(leaveWithin):
				if !m.left.Load() {
					cancel(&trial.Failure{Reason: spec.ReasonHang, Message: fmt.Sprintf("was held up by trial %d, which did not stop", m.id)})
				}
			}
		})
	}
	return ctx, cancel
}

func (b *fusion) explain(m *member, members batch, shared *graph.Graph) string {
	var others []string
	for _, other := range members {
		if other != m {
			others = append(others, fmt.Sprint(other.id))
		}
	}
	switch {
	case shared != nil:
		layers := len(slices.DeleteFunc(slices.Clone(shared.Nodes), func(n *graph.Node) bool { return n.Kind != graph.Module }))
		return fmt.Sprintf("fused with %s, sharing the data and %s", strings.Join(others, ", "), units.Count(layers, "frozen layer"))
	case others != nil:
		return fmt.Sprintf("fused with %s, sharing the data", strings.Join(others, ", "))
	case !b.network.Declared:
		return "alone, since a plain function declares no data"
	case m.solo:
		return "alone, since its batch failed as a whole"
	}
	return "alone, since no other model with its data was waiting for that worker"
}

// A batch is the trial.Listener of its members' worker.
type batch []*member

func (members batch) Started(job string) {
	for _, m := range members {
		m.Started(job)
	}
}

func (members batch) Report(r trial.Report) bool {
	m := members[r.Member]
	if r.Kind == trial.Pulse {
		return m.ctx.Err() == nil
	} else if r.Kind != trial.Left {
		return m.Report(r)
	}
	m.left.Store(true)
	var failure *trial.Failure
	if err := json.Unmarshal(r.Value, &failure); err != nil || failure == nil {
		m.leave(err)
		return true
	}
	if failure.Reason != spec.ReasonOOM { // which may be for want of room
		m.ledger.update(func() { m.company = 0 })
	}
	m.leave(failure)
	return true
}

// checkFusion fails if a config has settings of an engine that it does not name.
func (c Config) checkFusion() error {
	switch {
	case c.MaxConcurrency < 0 || c.MaxConcurrency > mostSlots/max(c.Concurrency, 1):
		return fmt.Errorf("max_concurrency is from 1 to %d for all workers together", mostSlots)
	case c.Engine != "cgo" && (c.MaxConcurrency != 0 || c.BatchWaitingTime != nil):
		return errors.New("max_concurrency and batch_waiting_time are the cgo engine's; concurrency is how many trials run at once")
	case c.Engine != "cgo" && c.Engine != "base" && c.Mutators != nil:
		return errors.New("mutators edit graphs, so they need the base or the cgo engine")
	}
	return nil
}
