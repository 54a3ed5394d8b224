package saves

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Variable makes a job's Python processes report every file that they write, and not only their models.
const Variable = "CORRAL_SAVES"

const (
	// mostUncertain is how many files are remembered that do not count by themselves.
	mostUncertain = 16
	// clockTick is how far a file's time may lag the clock.
	clockTick = 10 * time.Millisecond
)

// A Tracker follows the files that one replica writes. Python processes report their files, which proves that these are
// the job's own. For other programs it searches for changed files. It is safe for concurrent use.
type Tracker struct {
	// Dir is the working directory. Args may name more places to search, and Skipped are Corral's own folders.
	Dir           string
	Args, Skipped []string
	// Python says that each rank is a Python process, with no wrapper.
	Python bool
	// AnyResult says that the user has declared the job resumable, so any output file counts as progress.
	AnyResult bool
	// Saved is called for a save, and Wrote for a file that only shows progress.
	Saved func(path string, digest uint32)
	Wrote func(digest uint32)

	mu sync.Mutex
	// reportsFiles says that Python reports all its files, and torch that it has imported PyTorch.
	reportsFiles, torch bool
	since               time.Time
	uncertain           []string
	certain             bool // this attempt has saved a checkpoint
}

// Begin starts an attempt. Older files are not its work.
func (t *Tracker) Begin(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since, t.uncertain, t.certain = now.Add(-clockTick), nil, false
}

// Watching notes that a Python process reports what PyTorch saves or, if torch is false, all its files.
func (t *Tracker) Watching(torch bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reportsFiles, t.torch = t.reportsFiles || !torch, t.torch || torch
}

// Closed takes a file that a process has written and closed, and returns its kind.
func (t *Tracker) Closed(path string) Kind {
	kind := t.kindOf(path)
	if kind == Checkpoint {
		// A file that cannot be read is on a remote store, or has been moved since.
		if c, err := inspect(path); err != nil || c.whole {
			t.save(path, c.digest, true)
			return kind
		}
	}
	if kind != None {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.uncertain = slices.DeleteFunc(t.uncertain, func(old string) bool { return old == path })
		t.uncertain = append(t.uncertain, path)
		if len(t.uncertain) > mostUncertain {
			least := slices.MinFunc(t.uncertain, func(a, b string) int { return int(t.kindOf(a) - t.kindOf(b)) })
			t.uncertain = slices.DeleteFunc(t.uncertain, func(old string) bool { return old == least })
		}
	}
	return kind
}

// Renamed takes a file or folder that a process has moved into place. Moving an older one aside is not a save.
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
	t.Saved(t.relative(path), digest)
}

// A file is a complete file that the attempt has written.
type file struct {
	path   string
	kind   Kind
	digest uint32
}

// Review decides on the files that Closed has left uncertain, and searches for those that no process would report. It
// has nothing to do once the attempt has saved a checkpoint.
func (t *Tracker) Review() {
	t.mu.Lock()
	since, paths, certain, reportsFiles, torch := t.since, slices.Clone(t.uncertain), t.certain, t.reportsFiles, t.torch
	t.mu.Unlock()
	if certain {
		return
	}
	if !torch || t.AnyResult {
		walk(t.roots(nil), t.Skipped, func(path string) {
			kind := t.kindOf(path)
			wanted := kind == Result && t.AnyResult ||
				kind > Result && !torch && t.mayBeUnreported(path, kind, reportsFiles)
			if wanted && !modifiedBefore(path, since) {
				paths = append(paths, path)
			}
		})
	}
	files := t.wholeFiles(paths)
	if len(files) == 0 {
		return
	}
	// A PyTorch job's checkpoint is never a file of unknown kind.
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

// mayBeUnreported reports whether a file that no process has reported could still be this job's save.
func (t *Tracker) mayBeUnreported(path string, kind Kind, reportsFiles bool) bool {
	file := nameOf(path)
	switch {
	case reportsFiles && file.is(pythonTypes):
		return false
	case t.Python:
		return kind >= State && (!reportsFiles || !file.is(plainTypes))
	}
	return true
}

// wholeFiles returns the likeliest of the files that are complete, the likeliest first.
func (t *Tracker) wholeFiles(paths []string) (files []file) {
	slices.SortStableFunc(paths, func(a, b string) int { return int(t.kindOf(b) - t.kindOf(a)) })
	for _, path := range paths[:min(len(paths), 2*mostUncertain)] {
		c, err := inspect(path)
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

// outranked reports whether there is a file more like a checkpoint than f, which a restart might resume instead. That
// file may be another job's, or one of this job's that was cut short.
func (t *Tracker) outranked(f file) (found bool) {
	walk(t.roots([]string{filepath.Dir(f.path)}), t.Skipped, func(path string) {
		found = found || t.kindOf(path) > f.kind
	})
	return found
}

// roots returns where the job's files may be: first, the paths in its arguments, and the working directory.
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

func (t *Tracker) kindOf(path string) Kind { return KindOf(t.relative(path)) }

func (t *Tracker) relative(path string) string { return strings.TrimPrefix(path, t.Dir+"/") }

// modifiedBefore is also true of a file that is gone.
func modifiedBefore(path string, when time.Time) bool {
	info, err := os.Stat(path)
	return err != nil || info.ModTime().Before(when)
}
