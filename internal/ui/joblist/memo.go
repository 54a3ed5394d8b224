package joblist

import (
	"os"
	"path/filepath"

	"github.com/fxamacker/cbor/v2"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/host/home"
	"github.com/corral-ml/corral/spec"
)

const (
	// memoVersion rises whenever a status gains a field.
	memoVersion = 1
	// fewJobs are quicker to read than to keep a file for.
	fewJobs = 100
)

// A memo is a cache of the jobs that have ended. One of another version or home, or that is damaged, is passed over.
type memo struct {
	Version int    `cbor:"v"`
	Home    string `cbor:"home"`
	Jobs    []*Job `cbor:"jobs"`
}

func memoFile() (state, path string) {
	state, _ = home.Dir() // the runner has found it
	return state, filepath.Join(state, "cache", "ended.cbor")
}

func recall() map[spec.Handle]*Job {
	var m memo
	state, path := memoFile()
	data, _ := os.ReadFile(path)
	decoding, _ := cbor.DecOptions{MaxArrayElements: 1<<31 - 1}.DecMode()
	if decoding.Unmarshal(data, &m) != nil || m.Version != memoVersion || m.Home != state {
		m.Jobs = nil
	}
	known := make(map[spec.Handle]*Job, len(m.Jobs))
	for _, job := range m.Jobs {
		if job.ended() {
			known[job.Handle] = job
		}
	}
	return known
}

func remember(known map[spec.Handle]*Job) {
	state, path := memoFile()
	m := memo{Version: memoVersion, Home: state}
	for _, job := range known {
		if job.ended() {
			m.Jobs = append(m.Jobs, job)
		}
	}
	if len(m.Jobs) < fewJobs {
		_ = os.Remove(path)
		return
	}
	encoding, _ := cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	if data, err := encoding.Marshal(m); err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = atomicfile.Publish(path, data) // without it, the next listing is only slower
	}
}
