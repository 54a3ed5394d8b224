package coordinator

import (
	"log"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
)

// savesPause is the least time between two writes, for a job that saves at every step.
const savesPause = 250 * time.Millisecond

// A savesFile stores the latest of what it is given, away from the loop that restarts the job.
type savesFile struct {
	latest chan journal.Saves
	done   chan struct{}
}

func openSavesFile(path string) *savesFile {
	f := &savesFile{latest: make(chan journal.Saves, 1), done: make(chan struct{})}
	go f.keep(path)
	return f
}

// put must not be called from two goroutines.
func (f *savesFile) put(saves journal.Saves) {
	select {
	case <-f.latest:
	default:
	}
	f.latest <- saves
}

// keep writes until the file is closed. A write that fails is tried again, since a full disk may get room.
func (f *savesFile) keep(path string) {
	defer close(f.done)
	var unwritten *journal.Saves
	var pause <-chan time.Time // nil once the pause after a write is over
	for open, failing := true, false; open; {
		select {
		case saves, more := <-f.latest:
			open = more
			if more {
				unwritten = &saves
			}
		case <-pause:
			pause = nil
		}
		if unwritten == nil || open && pause != nil {
			continue
		}
		err := unwritten.Write(path)
		if err == nil {
			unwritten = nil
		} else if !failing {
			log.Printf("record what the job has saved: %v", err)
		}
		failing, pause = err != nil, time.After(savesPause)
	}
}

// close returns once the last that was put has been written, or has failed to be.
func (f *savesFile) close() {
	close(f.latest)
	<-f.done
}
