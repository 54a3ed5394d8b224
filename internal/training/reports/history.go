package reports

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/scheduler"
)

// A Row is one call of report.
type Row struct {
	Role    string          `json:"role"`
	Rank    int             `json:"rank"`
	Attempt int             `json:"attempt"`
	Time    time.Time       `json:"time"`
	Metrics json.RawMessage `json:"metrics"`
	// Checkpoint names the one that it came with.
	Checkpoint string `json:"checkpoint,omitempty"`
}

// A Process is one rank in one attempt.
type Process struct {
	Role          string
	Attempt, Rank int
}

// A History gathers a job's records. Unless Each is set it keeps the rows, mostly on disk, and must be closed.
type History struct {
	// Each, if set, gets the rows as they come, and they are not kept.
	Each func(Row)

	Outcomes map[Process]Outcome
	// Run is where the checkpoints are, and Checkpoints those that are kept, oldest first.
	Run         string
	Checkpoints []Checkpoint
	// Dead are a pool's latest dead actors.
	Dead []protocol.DeadActor

	spool   spool
	resumed map[Process]string
	partial map[scheduler.Source][]byte
}

// Add takes the next piece of a stream of records. It passes over a line that a crash has torn.
func (h *History) Add(output scheduler.Output) error {
	if h.partial == nil {
		h.partial, h.resumed, h.Outcomes = map[scheduler.Source][]byte{}, map[Process]string{}, map[Process]Outcome{}
	}
	source := output.Source
	for line := range bytes.Lines(output.Data) {
		if start := h.partial[source]; start != nil || line[len(line)-1] != '\n' {
			line = append(start, line...)
			if h.partial[source] = line; line[len(line)-1] != '\n' {
				break
			}
			delete(h.partial, source)
		}
		var record Record
		if err := json.Unmarshal(line, &record); record.Version > version {
			return versions.Check("a report of the job's", record.Version, version)
		} else if err == nil {
			h.apply(Process{source.Role, source.Attempt, source.Rank}, record)
		}
	}
	return nil
}

func (h *History) apply(p Process, record Record) {
	switch row := (Row{p.Role, p.Rank, p.Attempt, record.Time, record.Metrics, record.Gave}); {
	case record.Metrics != nil && h.Each != nil:
		h.Each(row)
	case record.Metrics != nil:
		h.spool.add(row)
	case record.Resumed != nil:
		h.resumed[p] = *record.Resumed
	case record.Outcome != nil:
		h.Outcomes[p] = *record.Outcome
	case record.Dead != nil:
		h.Dead = protocol.AddDead(h.Dead, *record.Dead)
	case record.Run != "":
		h.Run, h.Checkpoints = record.Run, nil
	case record.Committed != nil:
		at, _ := slices.BinarySearchFunc(h.Checkpoints, record.Committed.Number, func(c Checkpoint, number int) int { return cmp.Compare(c.Number, number) })
		h.Checkpoints = slices.Insert(h.Checkpoints, at, *record.Committed)
	case record.Removed != "":
		h.Checkpoints = slices.DeleteFunc(h.Checkpoints, func(c Checkpoint) bool { return c.Name == record.Removed })
	}
}

// Close releases the rows, and reports whether any could not be read back.
func (h *History) Close() error {
	if h.spool.file != nil {
		_ = h.spool.file.Close() // nothing in it is needed now
	}
	return h.spool.err
}
