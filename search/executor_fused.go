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
	// leaveTimeout is how long a cancelled member has to leave its batch before the whole batch counts as hung.
	leaveTimeout = 10 * time.Second
)

// fusedExecutor runs the cgo engine. It is a graphExecutor that trains several models in one worker.
type fusedExecutor struct {
	*graphExecutor
	// arriving counts the attempts that are on their way to the queue.
	arriving atomic.Int64

	// mu is taken before the controller's lock.
	mu    sync.Mutex
	queue fused.Queue[*member]
	free  int
	timer *time.Timer
}

// A member is an attempt in the queue, or in a batch.
type member struct {
	*attempt
	ctx   context.Context
	graph *graph.Graph
	// ended receives its first outcome.
	ended chan error
	// left is set once the worker has finished with it.
	left atomic.Bool
}

func (m *member) finish(err error) {
	select {
	case m.ended <- err:
	default:
	}
}

func newFusedExecutor(s *setup) (executor, error) {
	own, err := newGraphExecutor(s)
	if err != nil {
		return nil, err
	}
	s.MaxConcurrency = cmp.Or(s.MaxConcurrency, defaultBatch)
	s.BatchWaitingTime = cmp.Or(s.BatchWaitingTime, new(spec.Duration(defaultWait)))
	x := &fusedExecutor{graphExecutor: own.(*graphExecutor), free: s.Concurrency}
	x.queue.MaxSize, x.queue.Wait = s.MaxConcurrency, time.Duration(*s.BatchWaitingTime)
	if x.network.Declared {
		s.slots *= s.MaxConcurrency
	}
	return x, nil
}

func (x *fusedExecutor) start(a *attempt) {
	x.arriving.Add(1)
	arrived := sync.OnceFunc(func() { x.arriving.Add(-1) })
	x.launch(a, func(ctx context.Context) error {
		g, err := x.prepare(ctx, a, func() { arrived(); x.dispatch() })
		m := &member{attempt: a, ctx: ctx, graph: g, ended: make(chan error, 1)}
		if g != nil {
			x.mu.Lock()
			x.queue.Add(m, x.pipelineOf(m), time.Now())
			x.mu.Unlock()
		}
		arrived()
		x.dispatch()
		if g == nil {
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

func (x *fusedExecutor) pipelineOf(m *member) string {
	if !x.network.Declared || m.solo {
		return ""
	}
	return "data" + trial.Key(string(m.task.Params), x.network.Pipeline)
}

// dispatch gives each free worker a batch, if one is due.
func (x *fusedExecutor) dispatch() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.queue.Drop(func(m *member) bool { return m.ctx.Err() != nil })
	for x.free > 0 {
		closed := withLock(x.controller, func() bool { return x.controller.room() == 0 && x.arriving.Load() == 0 })
		members, due := x.queue.Take(x.free, closed, time.Now())
		if x.timer != nil {
			x.timer.Stop()
		}
		if members == nil {
			if due > 0 {
				x.timer = time.AfterFunc(due, x.dispatch)
			}
			return
		}
		x.free--
		x.running.Go(func() { // each member's own wait keeps the count above zero
			x.train(members)
			x.mu.Lock()
			x.free++
			x.mu.Unlock()
			x.dispatch()
		})
	}
}

func (x *fusedExecutor) train(members batch) {
	slices.SortFunc(members, func(a, b *member) int { return a.id - b.id })
	ctx, cancel := members.newContext()
	defer cancel(nil)
	task, candidates := members[0].task, make([]*graph.Graph, len(members))
	for i, m := range members {
		candidates[i] = m.graph
	}
	shared, rests := fused.Split(candidates)
	x.controller.update(func() {
		for _, m := range members {
			m.batchmates, m.note = len(members)-1, x.explain(m, members, shared)
		}
	})
	var listener trial.Listener = members[0].attempt
	task.Source = rests[0].Source()
	if len(members) > 1 {
		listener, task.Source = members, ""
		if shared != nil {
			task.Source = shared.Source()
		}
		for i, m := range members {
			own := m.task
			own.Source = m.graph.Source()
			if shared != nil {
				own.Rest = rests[i].Source()
			}
			task.Members = append(task.Members, own)
		}
	}
	err := x.runner.Run(ctx, task, listener)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err == nil && len(members) > 1 {
		err = &trial.Failure{Reason: spec.ReasonError, Message: "was in a batch that ended before it did"}
	}
	for _, m := range members {
		m.finish(err)
	}
}

// newContext returns a context that ends when every member is cancelled, or a cancelled one holds up the others.
func (members batch) newContext() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var unwanted atomic.Int64
	for _, m := range members {
		context.AfterFunc(m.ctx, func() {
			if unwanted.Add(1) == int64(len(members)) {
				cancel(nil)
			}
			select {
			case <-ctx.Done():
			case <-time.After(leaveTimeout):
				if !m.left.Load() {
					message := fmt.Sprintf("was held up by trial %d, which did not stop", m.id)
					cancel(&trial.Failure{Reason: spec.ReasonHang, Message: message})
				}
			}
		})
	}
	return ctx, cancel
}

// explain returns the note that tells the user what m was fused with, or why it runs alone.
func (x *fusedExecutor) explain(m *member, members batch, shared *graph.Graph) string {
	var others []string
	for _, other := range members {
		if other != m {
			others = append(others, fmt.Sprint(other.id))
		}
	}
	switch {
	case shared != nil:
		layers := slices.DeleteFunc(slices.Clone(shared.Nodes), func(n *graph.Node) bool {
			return n.Kind != graph.Module
		})
		count := units.Count(len(layers), "frozen layer")
		return fmt.Sprintf("fused with %s, sharing the data and %s", strings.Join(others, ", "), count)
	case others != nil:
		return fmt.Sprintf("fused with %s, sharing the data", strings.Join(others, ", "))
	case !x.network.Declared:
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
	if r.Kind == trial.Heartbeat {
		return m.ctx.Err() == nil
	}
	if r.Kind != trial.Left {
		return m.Report(r)
	}
	m.left.Store(true)
	var failure *trial.Failure
	if err := json.Unmarshal(r.Value, &failure); err != nil || failure == nil {
		m.finish(err)
		return true
	}
	if failure.Reason != spec.ReasonOOM { // the others may have used up the memory
		m.controller.update(func() { m.batchmates = 0 })
	}
	m.finish(failure)
	return true
}

// checkFusion fails if a config has settings of an engine that it does not name.
func (c Config) checkFusion() error {
	switch {
	case c.MaxConcurrency < 0 || c.MaxConcurrency > maxSlots/max(c.Concurrency, 1):
		return fmt.Errorf("max_concurrency is from 1 to %d for all workers together", maxSlots)
	case c.Engine != "cgo" && (c.MaxConcurrency != 0 || c.BatchWaitingTime != nil):
		return errors.New(
			"max_concurrency and batch_waiting_time are the cgo engine's; concurrency is how many trials run at once")
	case c.Engine != "cgo" && c.Engine != "base" && c.Mutators != nil:
		return errors.New("mutators edit graphs, so they need the base or the cgo engine")
	}
	return nil
}
