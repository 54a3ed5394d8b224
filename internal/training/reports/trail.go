package reports

import (
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/tidwall/gjson"
)

// A trail is one rank's rows over its attempts, numbered from 0, and which of them still stand.
// Its index takes a search to the rows that may match, so that a restart does not read all that came before.
type trail struct {
	window window
	runs   []*run
	// starts has the number of each run's first row, and end the number after the last row.
	starts   []int
	end      int
	standing []span
	// index has the stretches in which each key occurs, in order.
	index map[key][]span
}

// A span is the rows with numbers from from, and below to.
type span struct{ from, to int }

// longestStretch trades the size of an index against the rows that a search reads in vain.
const longestStretch = 256

// A key is something that a row is searched by.
type key struct {
	by   aspect
	text string
}

type aspect int

const (
	byNames aspect = iota
	byCounters
	byMetrics
	byCheckpoint
	aspects
)

func keyOf(row Row, by aspect) key {
	switch by {
	case byNames:
		var names strings.Builder
		Walk(gjson.ParseBytes(row.Metrics), func(name string, _ gjson.Result) {
			names.WriteString(name)
			names.WriteByte(0)
		})
		return key{by, names.String()}
	case byCounters:
		return key{by, PositionOf(row.Metrics).names}
	case byMetrics:
		return key{by, string(row.Metrics)}
	}
	return key{by, row.Checkpoint}
}

// add appends the next attempt's rows. Only the keys in sought will find them.
func (t *trail) add(r *run, sought *sought) {
	added := span{t.end, t.end + r.count}
	t.runs, t.starts, t.end, t.standing = append(t.runs, r), append(t.starts, t.end), added.to, append(t.standing, added)
	for n := added.from; n < added.to && sought != nil; n++ {
		for by := range aspects {
			if !sought.aspects[by] {
				continue
			}
			k := keyOf(t.row(n), by)
			if stretches := t.index[k]; len(stretches) > 0 && n-stretches[len(stretches)-1].from < longestStretch {
				stretches[len(stretches)-1].to = n + 1
			} else if sought.keys[k] || by == byCounters {
				t.index[k] = append(stretches, span{n, n + 1})
			}
		}
	}
}

// runAt returns the index of the run that has row n.
func (t *trail) runAt(n int) int { return sort.SearchInts(t.starts, n+1) - 1 }

func (t *trail) row(n int) Row {
	i := t.runAt(n)
	return t.window.at(t.runs[i], n-t.starts[i]).Row
}

// start returns the number at which an attempt's rows begin, or would.
func (t *trail) start(attempt int) int {
	if i := sort.Search(len(t.runs), func(i int) bool { return t.runs[i].Attempt >= attempt }); i < len(t.runs) {
		return t.starts[i]
	}
	return t.end
}

// overlap returns the indexes of the first of spans that reaches into s, and of the first after those.
func overlap(spans []span, s span) (first, end int) {
	first = sort.Search(len(spans), func(i int) bool { return spans[i].to > s.from })
	return first, max(first, sort.Search(len(spans), func(i int) bool { return spans[i].from >= s.to }))
}

// within returns the parts of s that stand.
func (t *trail) within(s span) (parts []span) {
	first, end := overlap(t.standing, s)
	for _, part := range t.standing[first:end] {
		parts = append(parts, span{max(part.from, s.from), min(part.to, s.to)})
	}
	return parts
}

// drop takes the rows in s as redone.
func (t *trail) drop(s span) {
	first, end := overlap(t.standing, s)
	if first == end || s.from >= s.to {
		return
	}
	rest := []span{{t.standing[first].from, s.from}, {s.to, t.standing[end-1].to}}
	t.standing = slices.Replace(t.standing, first, end, slices.DeleteFunc(rest, func(s span) bool { return s.from >= s.to })...)
}

// cut drops row n and all after it.
func (t *trail) cut(n int) { t.drop(span{n, t.end}) }

// previous returns the last row before n that stands, or -1.
func (t *trail) previous(n int) int {
	if _, end := overlap(t.standing, span{0, n}); end > 0 {
		return min(t.standing[end-1].to, n) - 1
	}
	return -1
}

// numbers yields the rows in s that stand.
func (t *trail) numbers(s span) iter.Seq[int] {
	return func(yield func(int) bool) {
		first, end := overlap(t.standing, s)
		for _, part := range t.standing[first:end] {
			for n := max(part.from, s.from); n < min(part.to, s.to); n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// matches returns the rows of a key's stretch that stand and have it. A stretch with none is forgotten.
func (t *trail) matches(k key, stretch int) (found []int) {
	for n := range t.numbers(t.index[k][stretch]) {
		if keyOf(t.row(n), k.by) == k {
			found = append(found, n)
		}
	}
	if found == nil && stretch == 0 {
		t.index[k] = t.index[k][1:]
	} else if found == nil {
		t.index[k] = slices.Delete(t.index[k], stretch, stretch+1)
	}
	return found
}

// first returns the first row that stands, from from on, and has a key.
func (t *trail) first(k key, from int) (n int, found bool) {
	for i, _ := overlap(t.index[k], span{from, t.end}); i < len(t.index[k]); {
		rows := t.matches(k, i)
		if at := sort.SearchInts(rows, from); at < len(rows) {
			return rows[at], true
		} else if rows != nil {
			i++
		}
	}
	return 0, false
}

// backward yields the rows that stand and have a key, from the last down to from.
func (t *trail) backward(k key, from int) iter.Seq2[int, Row] {
	return func(yield func(int, Row) bool) {
		for i := len(t.index[k]) - 1; i >= 0 && t.index[k][i].to > from; i-- {
			for _, n := range slices.Backward(t.matches(k, i)) {
				if n < from || !yield(n, t.row(n)) {
					return
				}
			}
		}
	}
}
