package reports

import "slices"

// counters are the metrics that say how far a training has got, the coarsest first.
var counters = []string{"epoch", "global_step", "step", "iteration", "iter", "iter_num"}

// IsCounter reports whether a metric says how far a training has got.
func IsCounter(name string) bool { return slices.Contains(counters, name) }

// A Position is the values of a row's counters.
type Position struct {
	names  string
	values []float64
}

// PositionOf returns the counters in metrics, of which there may be none.
func PositionOf(metrics []byte) Position { return positionIn(Fields(metrics)) }

func positionIn(fields []Field) (p Position) {
	for _, name := range counters {
		if value, found := numberIn(fields, name); found {
			p.names, p.values = p.names+" "+name, append(p.values, value)
		}
	}
	return p
}

// Compare orders two positions, if they have the same counters.
func (p Position) Compare(other Position) (order int, comparable bool) {
	return slices.Compare(p.values, other.values), p.names != "" && p.names == other.names
}

// Exact reports whether the position tells one step from the next. An epoch alone does not.
func (p Position) Exact() bool { return p.names != "" && p.names != " "+counters[0] }
