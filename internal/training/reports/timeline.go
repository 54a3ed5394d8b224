package reports

import (
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/tidwall/gjson"
)

// A timeline is one rank's rows over all its attempts, numbered from 0, and which of them are kept. Its index leads a
// search to the rows that may match, so that a restart does not read every earlier row.
type timeline struct {
	reader blockReader
	series []*series
	// starts has the number of each series' first row, and end the number after the last row.
	starts []int
	end    int
	kept   []span
	// index has the stretches in which each key occurs, in order.
	index map[key][]span
}

// A span is the half-open range of row numbers [from, to).
type span struct{ from, to int }

// longestStretch trades the size of an index against the rows that a search reads in vain.
const longestStretch = 256

// A key is something that a row is searched by.
type key struct {
	by   keyKind
	text string
}

type keyKind int

const (
	byNames keyKind = iota
	byCounters
	byMetrics
	byCheckpoint
	keyKinds
)

func keyOf(row Row, by keyKind) key {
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

// add appends the next attempt's rows, and indexes them by the wanted keys.
func (t *timeline) add(r *series, wanted *searchKeys) {
	added := span{t.end, t.end + r.count}
	t.series, t.starts = append(t.series, r), append(t.starts, t.end)
	t.end, t.kept = added.to, append(t.kept, added)
	for n := added.from; n < added.to && wanted != nil; n++ {
		for by := range keyKinds {
			if !wanted.kinds[by] {
				continue
			}
			k := keyOf(t.row(n), by)
			if stretches := t.index[k]; len(stretches) > 0 && n-stretches[len(stretches)-1].from < longestStretch {
				stretches[len(stretches)-1].to = n + 1
			} else if wanted.keys[k] || by == byCounters {
				t.index[k] = append(stretches, span{n, n + 1})
			}
		}
	}
}

// seriesAt returns the index of the series that has row n.
func (t *timeline) seriesAt(n int) int { return sort.SearchInts(t.starts, n+1) - 1 }

func (t *timeline) row(n int) Row {
	i := t.seriesAt(n)
	return t.reader.at(t.series[i], n-t.starts[i]).Row
}

// start returns the number at which an attempt's rows begin, or would.
func (t *timeline) start(attempt int) int {
	if i := sort.Search(len(t.series), func(i int) bool { return t.series[i].Attempt >= attempt }); i < len(t.series) {
		return t.starts[i]
	}
	return t.end
}

// overlap returns the half-open range of the indexes of the spans that overlap s.
func overlap(spans []span, s span) (first, end int) {
	first = sort.Search(len(spans), func(i int) bool { return spans[i].to > s.from })
	return first, max(first, sort.Search(len(spans), func(i int) bool { return spans[i].from >= s.to }))
}

// within returns the parts of s that are kept.
func (t *timeline) within(s span) (parts []span) {
	first, end := overlap(t.kept, s)
	for _, part := range t.kept[first:end] {
		parts = append(parts, span{max(part.from, s.from), min(part.to, s.to)})
	}
	return parts
}

// drop marks the rows in s as redone.
func (t *timeline) drop(s span) {
	first, end := overlap(t.kept, s)
	if first == end || s.from >= s.to {
		return
	}
	rest := []span{{t.kept[first].from, s.from}, {s.to, t.kept[end-1].to}}
	rest = slices.DeleteFunc(rest, func(s span) bool { return s.from >= s.to })
	t.kept = slices.Replace(t.kept, first, end, rest...)
}

// cut drops row n and all after it.
func (t *timeline) cut(n int) { t.drop(span{n, t.end}) }

// previous returns the last row before n that is kept, or -1.
func (t *timeline) previous(n int) int {
	if _, end := overlap(t.kept, span{0, n}); end > 0 {
		return min(t.kept[end-1].to, n) - 1
	}
	return -1
}

// numbers yields the rows in s that are kept.
func (t *timeline) numbers(s span) iter.Seq[int] {
	return func(yield func(int) bool) {
		first, end := overlap(t.kept, s)
		for _, part := range t.kept[first:end] {
			for n := max(part.from, s.from); n < min(part.to, s.to); n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// matches returns the kept rows that have the key, within one of its stretches. It forgets a stretch that has none.
func (t *timeline) matches(k key, stretch int) (found []int) {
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

// first returns the first kept row that has the key and a number of at least from.
func (t *timeline) first(k key, from int) (n int, found bool) {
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

// backward yields the kept rows that have the key, from the last down to the number from.
func (t *timeline) backward(k key, from int) iter.Seq2[int, Row] {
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
