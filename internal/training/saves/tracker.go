package saves

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Variable has a job's Python processes tell of every file that they write, and not only of their models.
const Variable = "CORRAL_SAVES"

const (
	// mostDoubtful is how many of the latest files are remembered that do not count by themselves.
	mostDoubtful = 16
	// clockTick is how far a file's time may lag the clock.
	clockTick = 10 * time.Millisecond
)

// A Tracker follows one replica's files. Python processes tell it of theirs, which is how it knows that
// they are this job's. For other programs it searches for the files that have changed. Any goroutine may call it.
type Tracker struct {
	// Dir is the working directory. Args may name more places to search, and Skipped are Corral's own folders.
	Dir           string
	Args, Skipped []string
	// Python says that each rank is a Python process, with no wrapper.
	Python bool
	// AnyResult says that the user has vouched for the job, so that any result shows it getting further.
	AnyResult bool
	// Saved is called for a save, and Wrote for a file that only shows progress.
	Saved func(path string, digest uint32)
	Wrote func(digest uint32)

	mu sync.Mutex
	// telling says that Python tells of all its files, and torch that it has imported PyTorch.
	telling, torch bool
	since          time.Time
	doubtful       []string
	certain        bool // this attempt has saved a checkpoint
}

// Begin starts an attempt. What is older is not its work.
func (t *Tracker) Begin(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since, t.doubtful, t.certain = now.Add(-clockTick), nil, false
}

// Watching notes that a Python process tells of its files, or that it tells of what PyTorch saves.
func (t *Tracker) Watching(torch bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.telling, t.torch = t.telling || !torch, t.torch || torch
}

// Closed takes a file that a process has written and closed, and returns its kind.
func (t *Tracker) Closed(path string) Kind {
	kind := t.kindOf(path)
	if kind == Checkpoint {
		// One that cannot be read is on a remote store, or has been moved on.
		if c, err := read(path); err != nil || c.whole {
			t.save(path, c.digest, true)
			return kind
		}
	}
	if kind != None {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.doubtful = slices.DeleteFunc(t.doubtful, func(old string) bool { return old == path })
		if t.doubtful = append(t.doubtful, path); len(t.doubtful) > mostDoubtful {
			least := slices.MinFunc(t.doubtful, func(a, b string) int { return int(t.kindOf(a) - t.kindOf(b)) })
			t.doubtful = slices.DeleteFunc(t.doubtful, func(old string) bool { return old == least })
		}
	}
	return kind
}

// Renamed takes a file or folder that a process has moved into place. Moving an older one aside saves nothing.
func (t *Tracker) Renamed(path string) (best Kind) {
	t.mu.Lock()
	since := t.since
	t.mu.Unlock()
	walk([]string{path}, nil, func(path string) {
		if best < Checkpoint && t.kindOf(path) != None && !modifiedBefore(path, since) {
			best = max(best, t.Closed(path))
		}
	})
	return best
}

func (t *Tracker) save(path string, digest uint32, certain bool) {
	t.mu.Lock()
	t.certain = t.certain || certain
	t.mu.Unlock()
	t.Saved(t.short(path), digest)
}

// A file is a whole one that the attempt has written.
type file struct {
	path   string
	kind   Kind
	digest uint32
}

// Review settles what Closed has left in doubt, and searches for what no process would have told of.
// It has nothing to do once the attempt has saved a checkpoint.
func (t *Tracker) Review() {
	t.mu.Lock()
	since, paths, certain, telling, torch := t.since, slices.Clone(t.doubtful), t.certain, t.telling, t.torch
	t.mu.Unlock()
	if certain {
		return
	}
	if !torch || t.AnyResult {
		walk(t.roots(nil), t.Skipped, func(path string) {
			kind := t.kindOf(path)
			wanted := kind == Result && t.AnyResult || kind > Result && !torch && t.mayBeUntold(path, kind, telling)
			if wanted && !modifiedBefore(path, since) {
				paths = append(paths, path)
			}
		})
	}
	files := t.open(paths)
	if len(files) == 0 {
		return
	}
	// A PyTorch job's checkpoint is never a nameless file.
	best := files[0]
	if best.kind == Checkpoint || (best.kind == State || best.kind == Unknown && !torch) && !t.outranked(best) {
		t.save(best.path, best.digest, best.kind == Checkpoint)
	}
	for _, f := range files {
		if f.kind >= State || t.AnyResult {
			t.Wrote(f.digest)
		}
	}
}

// mayBeUntold reports whether a file that no process has told of could still be this job's save.
func (t *Tracker) mayBeUntold(path string, kind Kind, telling bool) bool {
	file := nameOf(path)
	switch {
	case telling && file.is(pythonTypes):
		return false
	case t.Python:
		return kind >= State && (!telling || !file.is(plainTypes))
	}
	return true
}

// open returns the best of the files that are whole, the best first.
func (t *Tracker) open(paths []string) (files []file) {
	slices.SortStableFunc(paths, func(a, b string) int { return int(t.kindOf(b) - t.kindOf(a)) })
	for _, path := range paths[:min(len(paths), 2*mostDoubtful)] {
		c, err := read(path)
		if err != nil || !c.whole {
			continue
		}
		f := file{path, t.kindOf(path), c.digest}
		if c.archive && f.kind > Result {
			f.kind = Checkpoint
		}
		files = append(files, f)
	}
	slices.SortStableFunc(files, func(a, b file) int { return int(b.kind - a.kind) })
	return files
}

// outranked reports whether something more like a checkpoint than f is there, which a restart might resume instead.
// It may be another job's, or this one's that was cut short.
func (t *Tracker) outranked(f file) (found bool) {
	walk(t.roots([]string{filepath.Dir(f.path)}), t.Skipped, func(path string) {
		found = found || t.kindOf(path) > f.kind
	})
	return found
}

// roots returns where the job's files may be: also at the paths in its arguments.
func (t *Tracker) roots(first []string) []string {
	for _, arg := range t.Args {
		if _, value, named := strings.Cut(arg, "="); named {
			arg = value
		}
		if !filepath.IsAbs(arg) {
			arg = filepath.Join(t.Dir, arg)
		}
		if _, err := os.Stat(arg); err == nil && filepath.Dir(arg) != arg {
			first = append(first, filepath.Clean(arg))
		}
	}
	return append(first, t.Dir)
}

func (t *Tracker) kindOf(path string) Kind { return KindOf(t.short(path)) }

func (t *Tracker) short(path string) string { return strings.TrimPrefix(path, t.Dir+"/") }

// modifiedBefore is also true of a file that is gone.
func modifiedBefore(path string, when time.Time) bool {
	info, err := os.Stat(path)
	return err != nil || info.ModTime().Before(when)
}
