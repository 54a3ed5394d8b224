// Package logs keeps a job's output on disk and plays it back.
//
// Each stream of each process is a file of exactly the bytes that it wrote.
// Each replica also has an index, which orders the writes of all its streams.
// Near the replica's limit a stream goes on in further files, and its middle is dropped.
package logs

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/corral-ml/corral/spec"
)

// The values of Source.Rank for a replica's processes that are not ranks.
const (
	SetupRank   = -1
	PreloadRank = -2
	// CheckpointsRank holds the coordinator's reports on checkpoints.
	CheckpointsRank = -3
	// UsageRank holds the agent's reports on the CPU, memory and GPUs that the ranks use.
	UsageRank = -4
	// DeathsRank holds a pool head's reports on actors that have died.
	DeathsRank = -5
)

// A Source is one stream of one process.
type Source struct {
	Role    string      `json:"role"`
	Replica int         `json:"replica"`
	Rank    int         `json:"rank"`
	Attempt int         `json:"attempt"`
	Stream  spec.Stream `json:"stream"`
}

// helperNames names the ranks that are negative, from -1.
var helperNames = []string{"setup", "preload", "checkpoints", "usage", "deaths"}

// Process returns "rank-3", or a name such as "setup".
func (s Source) Process() string {
	if s.Rank < 0 && -s.Rank <= len(helperNames) {
		return helperNames[-s.Rank-1]
	}
	return fmt.Sprintf("rank-%d", s.Rank)
}

func (s Source) dir(root string) string {
	return filepath.Join(replicaDir(root, s.Role, s.Replica), fmt.Sprintf("attempt-%d", s.Attempt))
}

func (s Source) path(root string) string {
	return filepath.Join(s.dir(root), s.Process()+"."+string(s.Stream))
}

func replicaDir(root, role string, replica int) string {
	return filepath.Join(root, role, strconv.Itoa(replica))
}

func indexPath(root, role string, replica int) string {
	return filepath.Join(replicaDir(root, role, replica), "index")
}

// An entry says that a stream's file has grown to End bytes.
type entry struct {
	Time          int64 // Unix nanoseconds
	End           int64
	Attempt, Rank int32
	Stream        uint8
	Closed        bool
	Version       uint8
}

func newEntry(attempt, rank int, stream spec.Stream) entry {
	return entry{Attempt: int32(attempt), Rank: int32(rank), Stream: numberOf(stream)}
}

func numberOf(stream spec.Stream) uint8 { return uint8(slices.Index(streams, stream)) }

func (e entry) isOutput() bool { return e.Stream != numberOf(Reports) }

// stream returns what all the entries of e's stream have in common.
func (e entry) stream() entry { return entry{Attempt: e.Attempt, Rank: e.Rank, Stream: e.Stream} }

// source returns the entry's source. Its Stream is empty if a later release has added that kind of stream.
func (e entry) source(role string, replica int) Source {
	source := Source{Role: role, Replica: replica, Rank: int(e.Rank), Attempt: int(e.Attempt)}
	if int(e.Stream) < len(streams) {
		source.Stream = streams[e.Stream]
	}
	return source
}

const (
	entrySize = 32
	// An entry has splitVersion once its stream is in several pieces, since an older reader would show only the first
	// piece.
	plainVersion = 1
	splitVersion = 2
)

func (e entry) encode() []byte {
	data := make([]byte, entrySize)
	e.Version = max(e.Version, plainVersion)
	_, _ = binary.Encode(data, binary.LittleEndian, e) // it fits
	return data
}

// decodeEntry avoids reflection, since it runs for millions of entries.
func decodeEntry(data []byte) entry {
	order := binary.LittleEndian
	return entry{
		Time: int64(order.Uint64(data)), End: int64(order.Uint64(data[8:])),
		Attempt: int32(order.Uint32(data[16:])), Rank: int32(order.Uint32(data[20:])),
		Stream: data[24], Closed: data[25] != 0, Version: data[26],
	}
}
