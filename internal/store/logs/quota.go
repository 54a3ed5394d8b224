package logs

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral-ml/corral/internal/host/fdlimit"
)

const (
	// fileCost is charged for each stream, so that the number of files is bounded too.
	fileCost = 4 << 10
	// smallest is the size at which a stream is no longer shortened. It leaves a head, and a Tail.
	smallest = 4 * tailBytes
	// firstStreams are never dropped whole: they are the head of the replica's output.
	firstStreams = 8
)

// A quota keeps a set of streams within a limit. Past it, the largest loses its middle, so a flood costs a quiet
// stream nothing. Streams that have ended share half of the limit, and when each is small the oldest go whole.
type quota struct {
	limit int64
	// reached is called when output is first dropped.
	reached func()
	used    atomic.Int64
	// spare counts the files that may yet stay open between writes.
	spare atomic.Int64

	mu     sync.Mutex // taken before any log's
	logs   []*cappedLog
	byPath map[string]*cappedLog
}

func newQuota() *quota {
	q := &quota{limit: math.MaxInt64, reached: func() {}, byPath: map[string]*cappedLog{}}
	q.spare.Store(int64(fdlimit.Spare()))
	return q
}

// adopt counts a stream that is on disk. The lock must be held.
func (q *quota) adopt(path string) (*cappedLog, error) {
	if known := q.byPath[path]; known != nil {
		return known, nil
	}
	pieces, err := piecesOf(path)
	if err != nil {
		return nil, err
	}
	l := &cappedLog{quota: q, path: path, pieces: pieces}
	for _, p := range pieces {
		l.grow(p.size())
	}
	q.used.Add(fileCost)
	q.logs, q.byPath[path] = append(q.logs, l), l
	return l, nil
}

// open starts writing a stream, or goes on with it: a replaced template does so where the last one ended.
func (q *quota) open(path string) (*cappedLog, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	_ = file.Close() // nothing was written
	l, err := q.adopt(path)
	if err == nil {
		l.writers.Add(1)
	}
	return l, err
}

func (q *quota) has(path string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byPath[path] != nil
}

func (q *quota) streams() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.logs)
}

// enforce drops output until the rest fits, or only running processes' smallest streams are left.
func (q *quota) enforce() (err error) {
	if q.used.Load() <= q.limit {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for err == nil && q.used.Load() > q.limit {
		running, _ := q.largest(true)
		ended, endedSize := q.largest(false)
		oldest := slices.IndexFunc(q.logs[min(firstStreams, len(q.logs)):], func(l *cappedLog) bool { return !l.running() })
		switch {
		case running != nil && (endedSize < q.limit/2 || ended == nil && oldest < 0):
			err = running.shorten()
		case ended != nil:
			err = ended.shorten()
		case oldest >= 0:
			err = q.remove(firstStreams + oldest)
		default:
			return nil
		}
		q.reached()
	}
	return err
}

// largest looks at the streams that are running, or at the others. It returns the largest that can be
// shortened, if any, and the size of all.
func (q *quota) largest(running bool) (found *cappedLog, total int64) {
	most := int64(smallest)
	for _, l := range q.logs {
		if size := l.size.Load(); l.running() == running {
			if total += size + fileCost; size > most {
				found, most = l, size
			}
		}
	}
	return found, total
}

func (q *quota) remove(place int) error {
	l := q.logs[place]
	q.logs = slices.Delete(q.logs, place, place+1)
	delete(q.byPath, l.path)
	q.used.Add(-l.size.Load() - fileCost)
	if err := os.RemoveAll(l.path); err != nil {
		return err
	}
	err := os.RemoveAll(l.path + tailSuffix)
	_ = os.Remove(filepath.Dir(l.path)) // only if it is empty
	return err
}
