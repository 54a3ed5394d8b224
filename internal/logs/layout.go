// Package logs keeps a job's output on disk and plays it back.
//
// Each stream of each process is a file of exactly the bytes that it wrote.
// Each replica also has an index, which orders the writes of all its streams.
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
	// CheckpointsRank is the coordinator's, for its reports on checkpoints.
	CheckpointsRank = -3
	// UsageRank is the agent's, for its reports on what the ranks use.
	UsageRank = -4
)

// A Source is one stream of one process.
type Source struct {
	Role    string      `json:"role"`
	Replica int         `json:"replica"`
	Rank    int         `json:"rank"`
	Attempt int         `json:"attempt"`
	Stream  spec.Stream `json:"stream"`
}

// helpers names the ranks that are negative, from -1.
var helpers = []string{"setup", "preload", "checkpoints", "usage"}

// Process returns "rank-3", or a name such as "setup".
func (s Source) Process() string {
	if s.Rank < 0 && -s.Rank <= len(helpers) {
		return helpers[-s.Rank-1]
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

func numberOf(stream spec.Stream) uint8 { return uint8(slices.Index(streams, stream)) }

const (
	entrySize    = 32
	indexVersion = 1
)

func (e entry) encode() []byte {
	data := make([]byte, entrySize)
	e.Version = indexVersion
	_, _ = binary.Encode(data, binary.LittleEndian, e) // it fits
	return data
}

func decodeEntry(data []byte) (e entry) {
	_, _ = binary.Decode(data, binary.LittleEndian, &e) // data is entrySize long
	return e
}
