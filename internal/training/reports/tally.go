package reports

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// mostSeries bounds a tally, since a script may name its metrics anew in each row.
const mostSeries = 32

// A Tally records how far one rank's rows have got. Its zero value stands for no rows.
type Tally struct {
	// Furthest has the greatest position so far, by its counters' names. The latest would not do, since a step may
	// start again with each epoch, or count something else in a validation's rows.
	Furthest map[string][]float64 `json:",omitempty"`
	// Counts has the number of rows with no counter, by their metrics' names.
	Counts map[string]int `json:",omitempty"`
	// NonFinite names the metrics whose last value was NaN or infinite.
	NonFinite []string `json:",omitempty"`
}

// Add takes the rank's next row.
func (t *Tally) Add(metrics []byte) {
	if t.Furthest == nil {
		t.Furthest, t.Counts = map[string][]float64{}, map[string]int{}
	}
	fields := Fields(metrics)
	for _, field := range fields {
		switch i, finite := slices.Index(t.NonFinite, field.Name), field.Finite(); {
		case finite && i >= 0:
			t.NonFinite = slices.Delete(t.NonFinite, i, i+1)
		case !finite && i < 0:
			t.NonFinite = append(t.NonFinite[max(0, len(t.NonFinite)-mostSeries):], field.Name)
		}
	}
	position := positionIn(fields)
	if position.names == "" {
		var series strings.Builder
		for _, field := range fields {
			series.WriteString(field.Name + " ")
		}
		if name := series.String(); t.Counts[name] > 0 || len(t.Counts) < mostSeries {
			t.Counts[name]++
		}
		return
	}
	nonFinite := slices.ContainsFunc(position.values, func(n float64) bool { return math.IsNaN(n) || math.IsInf(n, 0) })
	if !nonFinite && slices.Compare(position.values, t.Furthest[position.names]) > 0 {
		t.Furthest[position.names] = position.values
	}
}

// Clone returns a copy that later rows do not change.
func (t Tally) Clone() Tally {
	return Tally{maps.Clone(t.Furthest), maps.Clone(t.Counts), slices.Clone(t.NonFinite)}
}

// Beyond reports whether t has a later position than other, in some series, and an earlier one in none.
func (t Tally) Beyond(other Tally) bool { return beyond(t.Furthest, other.Furthest, slices.Compare) }

// Outnumbers is Beyond for the rows that have no counter.
func (t Tally) Outnumbers(other Tally) bool { return beyond(t.Counts, other.Counts, cmp.Compare) }

func beyond[T any](own, other map[string]T, compare func(a, b T) int) (later bool) {
	for series, theirs := range other {
		if ours, shared := own[series]; shared {
			order := compare(ours, theirs)
			if order < 0 {
				return false
			}
			later = later || order > 0
		}
	}
	return later
}
