package coordinator

import (
	"log"
	"time"

	"github.com/corral-ml/corral/internal/store/journal"
)

// savesPause is the least time between two writes, for a job that saves at every step.
const savesPause = 250 * time.Millisecond

// A savesFile writes the latest Saves in the background, so that a slow disk does not delay a restart.
type savesFile struct {
	latest chan journal.Saves
	done   chan struct{}
}

func openSavesFile(path string) *savesFile {
	f := &savesFile{latest: make(chan journal.Saves, 1), done: make(chan struct{})}
	go f.writeLoop(path)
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

// writeLoop runs until the file is closed. It retries a write that fails, since a full disk may get room.
func (f *savesFile) writeLoop(path string) {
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

// close returns once the last value has been written, or has failed to be. Nothing may be put afterwards.
func (f *savesFile) close() {
	close(f.latest)
	<-f.done
}
