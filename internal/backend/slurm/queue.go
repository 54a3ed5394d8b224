package slurm

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// Slurm is asked again after a quarter of the time for which nothing has changed,
// within these bounds. A job's own journal shows when it is worth asking sooner.
const (
	shortestPause = 100 * time.Millisecond
	longestPause  = 30 * time.Second
)

// An entry is a job, or one group of it, in squeue.
type entry struct{ id, state, reason string }

// A queue is all of the user's jobs, from one squeue however many are watched.
// Jobs are found by name, which Corral sets, since Slurm reuses its ids.
type queue struct {
	mu                       sync.Mutex
	asked, answered, changed time.Time
	byName                   map[string][]entry
	err                      error
	activity                 map[string]int64 // by job, the size of its latest journal
}

func (q *queue) invalidate() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.answered, q.changed = time.Time{}, time.Now()
}

// lookUp returns a job's entries from a listing that was begun after since.
func (q *queue) lookUp(ctx context.Context, name string, since time.Time, activity int64) ([]entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	lastActivity, watched := q.activity[name]
	if q.changed.IsZero() || watched && lastActivity != activity {
		q.changed = now
	}
	if q.activity == nil {
		q.activity = map[string]int64{}
	}
	q.activity[name] = activity
	pause := min(max(now.Sub(q.changed)/4, shortestPause), longestPause)
	// The pause runs from the answer, since otherwise a slow Slurm would be asked once for each job.
	recent := now.Sub(q.answered) < pause
	if recent && (q.asked.After(since) || q.err != nil || len(q.byName[name]) > 0) {
		return q.byName[name], q.err
	}
	rows, err := query(ctx, "squeue", "--all", "--noheader", "--states=all", ownJobs(), "--format=%i|%T|%j|%r")
	before := q.byName[name]
	q.asked, q.answered, q.byName, q.err = now, time.Now(), entriesByName(rows), err
	if !slices.Equal(before, q.byName[name]) {
		q.changed = now
	}
	return q.byName[name], err
}

func rowsOf(output string) (rows [][]string) {
	for line := range strings.Lines(output) {
		rows = append(rows, strings.Split(strings.TrimSpace(line), "|"))
	}
	return rows
}

func entriesByName(rows [][]string) map[string][]entry {
	byName := map[string][]entry{}
	for _, row := range rows {
		if len(row) >= 4 {
			byName[row[2]] = append(byName[row[2]], entry{row[0], row[1], strings.Join(row[3:], "|")})
		}
	}
	return byName
}
