package logs

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

const masked = "***"

// Secrets are values that must not reach a log or a journal.
type Secrets struct{ values [][]byte }

// NewSecrets returns the Secrets made of the values that are not empty.
func NewSecrets(values []string) Secrets { return Secrets{}.with(values) }

func (s Secrets) with(values []string) Secrets {
	s.values = slices.Clone(s.values)
	for _, value := range values {
		// A token read from a file often ends in a newline that its user strips.
		value = strings.TrimSpace(value)
		known := slices.ContainsFunc(s.values, func(other []byte) bool { return string(other) == value })
		if value != "" && !known {
			s.values = append(s.values, []byte(value))
		}
	}
	slices.SortFunc(s.values, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	return s
}

// Mask returns text with every secret replaced.
func (s Secrets) Mask(text string) string {
	safe, _ := s.mask([]byte(text), true)
	return string(safe)
}

// mask replaces the secrets in data. Unless data is final, it holds back a suffix that may be the start of a secret.
// The caller puts that suffix before the next data.
func (s Secrets) mask(data []byte, final bool) (safe, held []byte) {
	if len(s.values) == 0 {
		return data, nil
	}
	// next holds where each value next occurs, so that no byte is searched twice.
	next := make([]int, len(s.values))
	for i := range next {
		next[i] = -1
	}
	for done, unsure := 0, -1; ; {
		if unsure < done {
			unsure = len(data)
			if !final {
				unsure = done + s.unfinished(data[done:])
			}
		}
		start, length := unsure, 0
		for i, value := range s.values {
			if next[i] < done {
				next[i] = done + bytes.Index(data[done:], value)
				if next[i] < done {
					next[i] = len(data)
				}
			}
			if next[i] < start {
				start, length = next[i], len(value)
			}
		}
		safe = append(safe, data[done:start]...)
		if length == 0 {
			return safe, bytes.Clone(data[start:])
		}
		safe, done = append(safe, masked...), start+length
	}
}

// unfinished returns the start of the longest suffix of data that is a prefix of a secret.
func (s Secrets) unfinished(data []byte) int {
	for start := max(0, len(data)-len(s.values[0])+1); start < len(data); start++ {
		for _, value := range s.values {
			if len(data)-start < len(value) && bytes.HasPrefix(value, data[start:]) {
				return start
			}
		}
	}
	return len(data)
}
