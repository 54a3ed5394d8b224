package reports

import (
	"cmp"
	"container/heap"
	"iter"
	"slices"
)

// Rows are some of a History's, and can be read any number of times until that is closed.
type Rows struct {
	spool *spool
	parts []part
	// byArrival mixes the attempts, where they ran at once.
	byArrival bool
}

// A part is a span of a run's rows.
type part struct {
	run *run
	span
}

// All returns the rows, redone or not, in order of arrival.
func (h *History) All() Rows {
	rows := Rows{spool: &h.spool, byArrival: true}
	for _, r := range h.spool.runs {
		rows.parts = append(rows.parts, part{r, span{0, r.count}})
	}
	return rows
}

// Of returns the rows of the ranks that are wanted.
func (r Rows) Of(wanted func(rank int) bool) Rows {
	r.parts = slices.DeleteFunc(slices.Clone(r.parts), func(p part) bool { return !wanted(p.run.Rank) })
	return r
}

// Each yields the rows in order: for those that stand, by attempt and then by arrival.
func (r Rows) Each() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		waiting, peek := make(cursors, len(r.parts)), window{spool: r.spool}
		for i, p := range r.parts { // a part holds no block until its turn comes
			waiting[i] = &cursor{part: p, window: window{spool: r.spool}, arrival: peek.at(p.run, p.from).arrival}
			if !r.byArrival {
				waiting[i].attempt = p.run.Attempt
			}
		}
		for heap.Init(&waiting); len(waiting) > 0; {
			c := waiting[0]
			if row := c.window.at(c.run, c.from); r.spool.err != nil || !yield(row.Row) {
				return
			}
			if c.from++; c.from == c.to {
				heap.Pop(&waiting)
			} else {
				c.arrival = c.window.at(c.run, c.from).arrival
				heap.Fix(&waiting, 0)
			}
		}
	}
}

// A cursor is the rest of a part, and when its next row is due.
type cursor struct {
	part
	window           window
	attempt, arrival int
}

type cursors []*cursor

func (c cursors) Len() int      { return len(c) }
func (c cursors) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *cursors) Push(x any)   { *c = append(*c, x.(*cursor)) }

func (c cursors) Less(i, j int) bool {
	return cmp.Or(c[i].attempt-c[j].attempt, c[i].arrival-c[j].arrival) < 0
}

func (c *cursors) Pop() any {
	last := (*c)[len(*c)-1]
	*c = slices.Delete(*c, len(*c)-1, len(*c))
	return last
}
