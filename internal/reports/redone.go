package reports

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/corral-ml/corral/spec"
)

// A lineage is ranks that restart together: a role's, or with a rank, one replica on its own.
type lineage struct {
	role string
	rank int
}

// Rows returns the rows in order of arrival, without those that a later attempt has redone.
func (h *History) Rows(app spec.App) []Row {
	alone := map[string]bool{}
	for _, role := range app.Roles {
		alone[role.Name] = role.RestartsAlone()
	}
	lineageOf := func(role string, rank int) lineage {
		if !alone[role] {
			rank = 0
		}
		return lineage{role, rank}
	}
	lineages := map[lineage]map[int]*attempt{}
	for i := range h.All {
		row := &h.All[i]
		l := lineageOf(row.Role, row.Rank)
		if lineages[l] == nil {
			lineages[l] = map[int]*attempt{}
		}
		if lineages[l][row.Attempt] == nil {
			lineages[l][row.Attempt] = &attempt{rows: ranks{}}
		}
		a := lineages[l][row.Attempt]
		a.rows[row.Rank] = append(a.rows[row.Rank], row)
	}
	for p, name := range h.resumed {
		if a := lineages[lineageOf(p.Role, p.Rank)][p.Attempt]; a != nil {
			a.asked, a.resumed = true, name
		}
	}
	standing := map[*Row]bool{}
	for _, attempts := range lineages {
		for _, rows := range settle(attempts) {
			for _, row := range rows {
				standing[row] = true
			}
		}
	}
	rows := make([]Row, 0, len(standing))
	for i := range h.All {
		if standing[&h.All[i]] {
			rows = append(rows, h.All[i])
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.Attempt, b.Attempt) })
	return rows
}

// ranks holds each rank's rows, in order.
type ranks map[int][]*Row

type attempt struct {
	rows ranks
	// asked says that it asked for a checkpoint, and resumed names what it got.
	asked   bool
	resumed string
}

func settle(attempts map[int]*attempt) ranks {
	standing := ranks{}
	for _, number := range slices.Sorted(maps.Keys(attempts)) {
		a := attempts[number]
		origin, place := standing.find(a.resumed)
		for rank, old := range standing {
			fresh := a.rows[rank]
			if fresh == nil { // a group may have shrunk
				fresh = a.rows[slices.Min(slices.Collect(maps.Keys(a.rows)))]
			}
			switch {
			case origin != nil:
				old = old[:firstOf(old, origin.Attempt+1)]
				standing[rank] = old[:redoneFrom(old, rowsAt(old, origin, place), fresh)]
			case a.resumed != "": // from an earlier job
				standing[rank] = nil
			default:
				standing[rank] = before(old, fresh, a.asked)
			}
		}
		for rank, rows := range a.rows {
			standing[rank] = append(standing[rank], rows...)
		}
	}
	return standing
}

// find returns a row that came with a checkpoint, and how many its rank had reported in that attempt by then.
func (r ranks) find(checkpoint string) (origin *Row, place int) {
	for _, rank := range slices.Sorted(maps.Keys(r)) {
		if i := slices.IndexFunc(r[rank], func(row *Row) bool { return row.Checkpoint == checkpoint }); i >= 0 && checkpoint != "" {
			return r[rank][i], i + 1 - firstOf(r[rank], r[rank][i].Attempt)
		}
	}
	return nil, 0
}

func firstOf(rows []*Row, attempt int) int {
	i, _ := slices.BinarySearchFunc(rows, attempt, func(row *Row, attempt int) int { return cmp.Compare(row.Attempt, attempt) })
	return i
}

// rowsAt returns how many rows a rank had at a checkpoint, which it may have had no part in.
func rowsAt(rows []*Row, origin *Row, place int) int {
	if i := slices.IndexFunc(rows, func(row *Row) bool { return row.Checkpoint == origin.Checkpoint }); i >= 0 {
		return i + 1
	}
	position, first := PositionOf(origin.Metrics), firstOf(rows, origin.Attempt)
	end := min(len(rows), first+place) // unless counters say otherwise, ranks report in step
	if end > first && !position.Exact() {
		if order, comparable := PositionOf(rows[end-1].Metrics).Compare(position); comparable && order == 0 {
			return end
		}
	}
	for i := len(rows) - 1; i >= first; i-- {
		if order, comparable := PositionOf(rows[i].Metrics).Compare(position); comparable && order <= 0 {
			return i + 1
		} else if comparable {
			end = i
		}
	}
	return end
}

// redoneFrom returns the first old row, from the checkpoint on, that is like the one that the new attempt began
// with. What comes between, such as a validation after the save, was not done again.
func redoneFrom(old []*Row, checkpoint int, fresh []*Row) int {
	from := max(checkpoint-1, 0)
	for _, row := range fresh[:min(len(fresh), lookAhead)] {
		names := namesOf(row)
		alike := func(other *Row) bool { return slices.Equal(namesOf(other), names) }
		if i := slices.IndexFunc(old[checkpoint:], alike); i >= 0 {
			return checkpoint + i
		} else if slices.ContainsFunc(old[from:checkpoint], alike) {
			return len(old)
		}
	}
	return checkpoint
}

// lookAhead is how many of an attempt's first rows may tell where it began.
const lookAhead = 16

// before returns the old rows that come before the fresh ones, for a script that resumes by its own means, or not at all.
func before(old, fresh []*Row, foundNoCheckpoint bool) []*Row {
	end, counted := len(old), false
	for _, row := range fresh[:min(len(fresh), lookAhead)] {
		position, names := PositionOf(row.Metrics), namesOf(row)
		later := Position{}
		for i := len(old) - 1; i >= 0 && position.names != ""; i-- {
			if !slices.Equal(namesOf(old[i]), names) {
				continue
			}
			own := PositionOf(old[i].Metrics)
			order, _ := own.Compare(position)
			wrapped, _ := own.Compare(later) // as a step that starts again with each epoch does
			if counted = true; order < 0 || later.names != "" && wrapped > 0 {
				break
			}
			end, later = i, own
		}
		if counted {
			return old[:end]
		}
	}
	if foundNoCheckpoint {
		return nil
	}
	if i := slices.IndexFunc(old, func(row *Row) bool { return bytes.Equal(row.Metrics, fresh[0].Metrics) }); i >= 0 {
		same := 1
		for i+same < len(old) && same < len(fresh) && bytes.Equal(old[i+same].Metrics, fresh[same].Metrics) {
			same++
		}
		return slices.Delete(old, i, i+same)
	}
	return old
}

func namesOf(row *Row) (names []string) {
	for _, field := range Fields(row.Metrics) {
		names = append(names, field.Name)
	}
	return names
}
