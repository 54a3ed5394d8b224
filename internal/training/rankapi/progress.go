package rankapi

import (
	"encoding/binary"
	"os"
	"sync"

	"github.com/corral-ml/corral/internal/training/ranksync"
)

// Ranks write their counts of collectives and optimizer steps to a memory-mapped file beside the socket. So the counts
// can be read the moment they change, with no message, and even after the rank has been killed.
const (
	countsSuffix = ".counts"
	countsSize   = 16 // two native 64-bit integers for each rank
)

// progress is the part of a rank's progress that its requests show.
type progress struct {
	mu sync.Mutex
	ranksync.Progress
	// barriers counts all its barriers and broadcasts. Progress leaves out those entered while handling an exception.
	barriers int64
}

func (p *progress) note(change func(*ranksync.Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Progress)
}

func (p *progress) noteRow(metrics []byte) {
	p.note(func(p *ranksync.Progress) { p.Rows.Add(metrics) })
}

// noteBarrier counts a barrier as a sign that the rank has gone on, unless a failed save may have brought it there.
func (p *progress) noteBarrier(raising bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.barriers++
	if !raising {
		p.Barriers = p.barriers
	}
}

// createCounts makes a new file, which no process of an earlier attempt can have mapped.
func createCounts(path string, ranks int) (*os.File, error) {
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// The zeros are written, since on a full disk the first process to touch a hole in the file would be killed.
	if _, err := file.Write(make([]byte, ranks*countsSize)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (s *Server) progressOf(ranks ...*rank) (all []ranksync.Progress) {
	for _, r := range ranks {
		var now ranksync.Progress
		r.progress.note(func(p *ranksync.Progress) { now, now.Rows = *p, p.Rows.Clone() })
		var counts [countsSize]byte
		_, _ = s.counts.ReadAt(counts[:], int64(r.LocalRank)*countsSize) // a rank that is alone has none
		now.Collectives = int64(binary.NativeEndian.Uint64(counts[:8]))
		now.Steps = int64(binary.NativeEndian.Uint64(counts[8:]))
		all = append(all, now)
	}
	return all
}

// answerPolls sends the ranks' progress each time that ranksync asks for it, until the ranks are gone.
func (s *Server) answerPolls() {
	for call := (ranksync.Call{Poll: new(0)}); ; {
		answer, err := s.ask(s.waiting, s.ranks[0], call)
		if err != nil {
			return
		}
		call = ranksync.Call{Poll: &answer.Count, Progress: s.progressOf(s.ranks...)}
	}
}
