package rankapi

import (
	"encoding/binary"
	"os"
	"sync"

	"github.com/corral-ml/corral/internal/training/ranksync"
)

// Ranks write their counts of collectives and of optimizer steps to a file beside the socket, which they map into
// memory. So the counts are there the moment they change, with no message, and even if the rank is then killed.
const (
	countsSuffix = ".counts"
	countsSize   = 16 // two native 64-bit integers for each place
)

// progress is the part of a rank's that its requests show.
type progress struct {
	mu sync.Mutex
	ranksync.Progress
	// met counts all its meetings. Progress leaves out those that it came to while handling an exception.
	met int64
}

func (p *progress) note(change func(*ranksync.Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Progress)
}

func (p *progress) noteRow(metrics []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Rows.Add(metrics)
}

// noteMeeting takes a meeting as a sign that the rank has gone on, unless a failure to save may have brought it there.
func (p *progress) noteMeeting(raising bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.met++
	if !raising {
		p.Meetings = p.met
	}
}

// createCounts makes a new file, which no process of an earlier attempt can have mapped.
func createCounts(path string, places int) (*os.File, error) {
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Written out, since a full disk would kill a process that is the first to touch a hole.
	if _, err := file.Write(make([]byte, places*countsSize)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (s *Server) progressOf(ranks ...*rank) (all []ranksync.Progress) {
	for _, k := range ranks {
		var now ranksync.Progress
		k.progress.note(func(p *ranksync.Progress) { now, now.Rows = *p, p.Rows.Clone() })
		var counts [countsSize]byte
		_, _ = s.counts.ReadAt(counts[:], int64(k.LocalRank)*countsSize) // a rank that is alone has none
		now.Collectives = int64(binary.NativeEndian.Uint64(counts[:8]))
		now.Steps = int64(binary.NativeEndian.Uint64(counts[8:]))
		all = append(all, now)
	}
	return all
}

// answerSurveys tells the hub where the ranks are each time that it asks, until they are gone.
func (s *Server) answerSurveys() {
	for call := (ranksync.Call{Survey: new(0)}); ; {
		answer, err := s.ask(s.waiting, s.ranks[0], call)
		if err != nil {
			return
		}
		call = ranksync.Call{Survey: &answer.Count, Progress: s.progressOf(s.ranks...)}
	}
}
