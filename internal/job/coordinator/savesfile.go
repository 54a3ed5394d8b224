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
	latest        chan journal.Saves
	closing, done chan struct{}
}

func openSavesFile(path string) *savesFile {
	f := &savesFile{latest: make(chan journal.Saves, 1), closing: make(chan struct{}), done: make(chan struct{})}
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
	var saves journal.Saves
	var failed error
	for closing := false; !closing; {
		if failed == nil {
			select {
			case saves = <-f.latest:
			case <-f.closing:
				if len(f.latest) == 0 {
					return
				}
			}
		}
		select {
		case <-f.closing:
			closing = true
		default:
		}
		select {
		case saves = <-f.latest:
		default:
		}
		err := saves.Write(path)
		if err != nil && failed == nil {
			log.Printf("record what the job has saved: %v", err)
		}
		failed = err
		select {
		case <-f.closing:
		case <-time.After(savesPause):
		}
	}
}

// close returns once the last that was put has been written, or has failed to be.
func (f *savesFile) close() {
	close(f.closing)
	<-f.done
}
