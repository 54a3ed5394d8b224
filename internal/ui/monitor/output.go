package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

// Log returns the lines of a stream before an offset, or after it if after is set.
func (w *Watcher) Log(
	ctx context.Context, handle spec.Handle, source logs.Source, offset int64, after bool,
) (logs.Window, error) {
	o, err := w.open(ctx, handle)
	if err != nil {
		return logs.Window{}, err
	}
	files := logs.Files(o.root, func(role string, replica int) bool {
		return role == source.Role && replica == source.Replica
	})
	index := slices.IndexFunc(files, func(f logs.File) bool { return f.Source == source && f.Stream != logs.Reports })
	switch {
	case index < 0:
		return logs.Window{}, notFound(fmt.Errorf("%s has no %s from %s of %s/%d in attempt %d", handle.ID,
			source.Stream, source.Process(), source.Role, source.Replica, source.Attempt))
	case after:
		return files[index].After(offset)
	}
	return files[index].Before(offset)
}

// A LogSearch looks for Text in a job's output, or with a Role in that of one rank.
type LogSearch struct {
	Text, Role string
	Rank       int
	// From is empty, or the Next of an earlier result.
	From string
}

// Matches are one batch of a LogSearch's results. Next is empty once everything has been searched.
type Matches struct {
	Matches []Match `json:"matches"`
	Next    string  `json:"next"`
}

// A Match is a line, or the part of a long one that has the text.
type Match struct {
	logs.Source
	logs.Line
}

// Find searches a job's output for a limited time. The caller continues with the result's Next.
func (w *Watcher) Find(ctx context.Context, handle spec.Handle, search LogSearch) (Matches, error) {
	const maxMatches, longestText, timeLimit = 100, 1000, 300 * time.Millisecond
	found := Matches{Matches: []Match{}}
	if search.Text == "" || len(search.Text) > longestText {
		return found, Refuse(fmt.Errorf("give from 1 to %d bytes of text to find", longestText))
	}
	o, err := w.open(ctx, handle)
	if err != nil {
		return found, err
	}
	files := slices.DeleteFunc(logs.Files(o.root, everyReplica), func(f logs.File) bool {
		return f.Stream == logs.Reports || search.Role != "" && (f.Role != search.Role || f.Rank != search.Rank)
	})
	var offset int64
	if search.From != "" {
		var s logs.Source
		_, err := fmt.Sscanf(search.From, cursorFormat, &s.Role, &s.Replica, &s.Rank, &s.Attempt, &s.Stream, &offset)
		index := slices.IndexFunc(files, func(f logs.File) bool { return f.Source == s })
		if err != nil || index < 0 || offset < 0 {
			return found, Refuse(errors.New("from must be the next of an earlier result"))
		}
		files = files[index:]
	}
	finder, until := &logs.Finder{Text: search.Text}, time.Now().Add(timeLimit)
	for len(files) > 0 {
		f := files[0]
		if len(found.Matches) == maxMatches || time.Now().After(until) {
			found.Next = fmt.Sprintf(cursorFormat, f.Role, f.Replica, f.Rank, f.Attempt, f.Stream, offset)
			break
		}
		var lines []logs.Line
		lines, offset, err = finder.Find(f, offset, maxMatches-len(found.Matches))
		if err != nil {
			return found, err
		}
		if offset < 0 {
			files, offset = files[1:], 0
		}
		for _, line := range lines {
			found.Matches = append(found.Matches, Match{f.Source, line})
		}
	}
	return found, nil
}

const cursorFormat = "%q %d %d %d %s %d"
