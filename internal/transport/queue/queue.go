// Package queue lets a sender hand work to a slow receiver without waiting for it.
package queue

import "sync"

// A Queue has no bound, and is safe for concurrent use.
type Queue[T any] struct {
	mu     sync.Mutex
	filled sync.Cond
	items  []T
	closed bool
}

// New returns an empty queue.
func New[T any]() *Queue[T] {
	q := new(Queue[T])
	q.filled.L = &q.mu
	return q
}

// Put adds an item, unless the queue is closed.
func (q *Queue[T]) Put(item T) (added bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.items = append(q.items, item)
		q.filled.Signal()
	}
	return !q.closed
}

// Take waits for items, and returns all that there are. It returns none once the queue is closed and empty.
func (q *Queue[T]) Take() (items []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && !q.closed {
		q.filled.Wait()
	}
	items, q.items = q.items, nil
	return items
}

// Each calls use with each item, in order, until the queue is closed and empty.
func (q *Queue[T]) Each(use func(T)) {
	for items := q.Take(); len(items) > 0; items = q.Take() {
		for _, item := range items {
			use(item)
		}
	}
}

// Close refuses later items. Items that are already queued can still be taken.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.filled.Broadcast()
}
