package logs

import "os"

// A Single records both streams of a process that is part of no job's logs, in one file with no index.
type Single struct {
	// Input is for the process to write to.
	Input  *os.File
	stream *stream
}

// NewSingle starts recording at path, within limit bytes. Output that cannot be stored is dropped, and failed is called.
func NewSingle(path string, secrets Secrets, limit int64, failed func(error)) (*Single, error) {
	r := &Recorder{failed: failed, quota: newQuota()}
	r.secrets.Store(&secrets)
	r.quota.limit = limit
	s, err := r.openAt(path, entry{})
	if err != nil {
		return nil, err
	}
	return &Single{s.input, s}, nil
}

// Close stores what has been written so far and stops recording.
func (s *Single) Close() { s.stream.close() }

// Rename moves a stream that nothing is writing, if there is one, over another.
func Rename(from, to string) {
	if os.Rename(from, to) == nil && os.RemoveAll(to+tailSuffix) == nil {
		_ = os.Rename(from+tailSuffix, to+tailSuffix) // most have none
	}
}
