package fused

import (
	"slices"
	"time"
)

// A Queue holds members until a batch of them is due. It is not safe for concurrent use.
type Queue[Member any] struct {
	// MaxSize is the size of a full batch. Wait is how long a smaller batch waits for more members.
	MaxSize int
	Wait    time.Duration

	waiting []entry[Member]
}

type entry[Member any] struct {
	member   Member
	pipeline string
	since    time.Time
}

// Add queues a member. Those with the same pipeline may train together, and one with none runs alone.
func (q *Queue[Member]) Add(member Member, pipeline string, now time.Time) {
	q.waiting = append(q.waiting, entry[Member]{member, pipeline, now})
}

// Drop removes the members for which gone returns true.
func (q *Queue[Member]) Drop(gone func(Member) bool) {
	q.waiting = slices.DeleteFunc(q.waiting, func(e entry[Member]) bool { return gone(e.member) })
}

// Take returns the next batch, given how many workers are free. If none is ready, it returns the time until one is due,
// which is zero if the queue is empty. closed means that no more members can come for now, so a small batch does not
// wait.
func (q *Queue[Member]) Take(free int, closed bool, now time.Time) (batch []Member, due time.Duration) {
	for _, first := range q.waiting {
		alike := func(e entry[Member]) bool { return e.pipeline == first.pipeline }
		count := len(q.waiting) - len(slices.DeleteFunc(slices.Clone(q.waiting), alike))
		left := q.Wait - now.Sub(first.since)
		if first.pipeline != "" && !closed && left > 0 && count < q.MaxSize*free {
			if due == 0 {
				due = left
			}
			continue
		}
		// The free workers share what waits, so that none stands idle beside a large batch.
		size := min(q.MaxSize, (len(q.waiting)+free-1)/free)
		if first.pipeline == "" {
			size = 1
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(e entry[Member]) bool {
			taken := alike(e) && len(batch) < size
			if taken {
				batch = append(batch, e.member)
			}
			return taken
		})
		return batch, 0
	}
	return nil, due
}
