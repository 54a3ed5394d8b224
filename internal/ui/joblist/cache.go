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
	// cacheVersion rises whenever a status gains a field.
	cacheVersion = 1
	// Below minCachedJobs, reading the jobs is quicker than keeping a cache.
	minCachedJobs = 100
)

// A cacheFile holds the statuses of jobs that have ended. It is ignored if it is damaged, or is from another version or
// home.
type cacheFile struct {
	Version int    `cbor:"v"`
	Home    string `cbor:"home"`
	Jobs    []*Job `cbor:"jobs"`
}

func cachePath() (state, path string) {
	state, _ = home.Dir() // runner.New has already checked it
	return state, filepath.Join(state, "cache", "ended.cbor")
}

func loadCache() map[spec.Handle]*Job {
	var cache cacheFile
	state, path := cachePath()
	data, _ := os.ReadFile(path)
	decoding, _ := cbor.DecOptions{MaxArrayElements: 1<<31 - 1}.DecMode()
	if decoding.Unmarshal(data, &cache) != nil || cache.Version != cacheVersion || cache.Home != state {
		cache.Jobs = nil
	}
	known := make(map[spec.Handle]*Job, len(cache.Jobs))
	for _, job := range cache.Jobs {
		if job.ended() {
			known[job.Handle] = job
		}
	}
	return known
}

func saveCache(known map[spec.Handle]*Job) {
	state, path := cachePath()
	cache := cacheFile{Version: cacheVersion, Home: state}
	for _, job := range known {
		if job.ended() {
			cache.Jobs = append(cache.Jobs, job)
		}
	}
	if len(cache.Jobs) < minCachedJobs {
		_ = os.Remove(path)
		return
	}
	encoding, _ := cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	if data, err := encoding.Marshal(cache); err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = atomicfile.Publish(path, data) // without it, the next listing is only slower
	}
}
