package reports

import (
	"bytes"
	"maps"
	"slices"

	"github.com/corral-ml/corral/spec"
)

// A lineage is ranks that restart together: a role's, or with a rank, one replica on its own.
type lineage struct {
	role string
	rank int
}

type attempt struct {
	runs map[int]*run
	// asked says that it asked for a checkpoint, and resumed names what it got.
	asked   bool
	resumed string
}

// Effective returns the rows that no later attempt has redone.
func (h *History) Effective(app spec.App) Rows {
	alone := map[string]bool{}
	for _, role := range app.Roles {
		alone[role.Name] = role.RestartsAlone()
	}
	lineageOf := func(p Process) lineage {
		if !alone[p.Role] {
			p.Rank = 0
		}
		return lineage{p.Role, p.Rank}
	}
	lineages := map[lineage]map[int]*attempt{}
	for p, r := range h.spool.runs {
		l := lineageOf(p)
		if lineages[l] == nil {
			lineages[l] = map[int]*attempt{}
		}
		if lineages[l][p.Attempt] == nil {
			lineages[l][p.Attempt] = &attempt{runs: map[int]*run{}}
		}
		lineages[l][p.Attempt].runs[p.Rank] = r
	}
	for p, name := range h.resumed {
		if a := lineages[lineageOf(p)][p.Attempt]; a != nil {
			a.asked, a.resumed = true, name
		}
	}
	rows := Rows{spool: &h.spool}
	for _, attempts := range lineages {
		for _, t := range settle(&h.spool, attempts) {
			for _, s := range t.standing {
				i := t.runAt(s.from)
				rows.parts = append(rows.parts, part{t.runs[i], span{s.from - t.starts[i], s.to - t.starts[i]}})
			}
		}
	}
	return rows
}

// lookAhead is how many of an attempt's first rows may tell where it began.
const lookAhead = 16

// fresh is a rank's rows in a new attempt.
type fresh struct {
	window *window
	run    *run
}

func (f fresh) row(i int) Row { return f.window.at(f.run, i).Row }

func (f fresh) opening() (rows []Row) {
	for i := range min(f.run.count, lookAhead) {
		rows = append(rows, f.row(i))
	}
	return rows
}

// sought is what a lineage's restarts may search earlier rows for.
type sought struct {
	keys    map[key]bool
	aspects [aspects]bool
}

func (s *sought) add(k key) { s.keys[k], s.aspects[k.by] = true, true }

func (s *sought) addFor(a *attempt, w *window) {
	if a.resumed != "" {
		s.add(key{byCheckpoint, a.resumed})
		s.aspects[byCounters] = true
	}
	for _, r := range a.runs {
		opening := fresh{w, r}.opening()
		for _, row := range opening {
			s.add(keyOf(row, byNames))
		}
		if !a.asked {
			s.add(keyOf(opening[0], byMetrics))
		}
	}
}

// trails holds each rank's.
type trails map[int]*trail

func settle(s *spool, attempts map[int]*attempt) trails {
	numbers, w, wanted := slices.Sorted(maps.Keys(attempts)), &window{spool: s}, &sought{keys: map[key]bool{}}
	for _, number := range numbers[1:] {
		wanted.addFor(attempts[number], w)
	}
	all := trails{}
	for i, number := range numbers {
		a := attempts[number]
		origin, place, found := all.find(a.resumed)
		lowest := a.runs[slices.Min(slices.Collect(maps.Keys(a.runs)))]
		for rank, old := range all {
			next := fresh{w, a.runs[rank]}
			if next.run == nil { // a group may have shrunk
				next.run = lowest
			}
			switch {
			case found:
				old.cut(old.start(origin.Attempt + 1))
				old.cut(old.redoneFrom(old.endAt(origin, place), next))
			case a.resumed != "": // from an earlier job
				old.cut(0)
			default:
				old.drop(old.repeatedBy(next, a.asked))
			}
		}
		if i == len(numbers)-1 {
			wanted = nil
		}
		for rank, r := range a.runs {
			if all[rank] == nil {
				all[rank] = &trail{window: window{spool: s}, index: map[key][]span{}}
			}
			all[rank].add(r, wanted)
		}
	}
	return all
}

// find returns a row that came with a checkpoint, and how many its rank had reported in that attempt by then.
func (all trails) find(checkpoint string) (origin Row, place int, found bool) {
	for _, rank := range slices.Sorted(maps.Keys(all)) {
		t := all[rank]
		if n, found := t.first(key{byCheckpoint, checkpoint}, 0); found {
			origin = t.row(n)
			for _, s := range t.within(span{t.start(origin.Attempt), n + 1}) {
				place += s.to - s.from
			}
			return origin, place, true
		}
	}
	return Row{}, 0, false
}

// endAt returns where the rank's rows ended at a checkpoint, which it may have had no part in.
func (t *trail) endAt(origin Row, place int) int {
	if n, found := t.first(keyOf(origin, byCheckpoint), 0); found {
		return n + 1
	}
	position, first := PositionOf(origin.Metrics), t.start(origin.Attempt)
	end := first
	for _, s := range t.within(span{first, t.end}) { // unless counters say otherwise, ranks report in step
		if taken := min(place, s.to-s.from); taken > 0 {
			end, place = s.from+taken, place-taken
		}
	}
	if position.names == "" {
		return end
	} else if end > first && !position.Exact() {
		if order, comparable := PositionOf(t.row(end - 1).Metrics).Compare(position); comparable && order == 0 {
			return end
		}
	}
	for n, row := range t.backward(keyOf(origin, byCounters), first) {
		if order, _ := PositionOf(row.Metrics).Compare(position); order <= 0 {
			return n + 1
		}
		end = n
	}
	return end
}

// redoneFrom returns the first row, from the checkpoint on, that is like the one that the new attempt began
// with. What comes between, such as a validation after the save, was not done again.
func (t *trail) redoneFrom(checkpoint int, next fresh) int {
	saved := t.previous(checkpoint)
	for _, row := range next.opening() {
		names := keyOf(row, byNames)
		if n, found := t.first(names, checkpoint); found {
			return n
		} else if saved >= 0 && keyOf(t.row(saved), byNames) == names {
			return t.end
		}
	}
	return checkpoint
}

// repeatedBy returns the rows that a new attempt does again, for a script that resumes by its own means, or not at all.
func (t *trail) repeatedBy(next fresh, foundNoCheckpoint bool) span {
	for _, row := range next.opening() {
		position := PositionOf(row.Metrics)
		if position.names == "" {
			continue
		}
		from, counted, later := t.end, false, Position{}
		for n, old := range t.backward(keyOf(row, byNames), 0) {
			own := PositionOf(old.Metrics)
			order, _ := own.Compare(position)
			wrapped, _ := own.Compare(later) // as a step that starts again with each epoch does
			if counted = true; order < 0 || later.names != "" && wrapped > 0 {
				break
			}
			from, later = n, own
		}
		if counted {
			return span{from, t.end}
		}
	}
	if foundNoCheckpoint {
		return span{0, t.end}
	}
	from, found := t.first(keyOf(next.row(0), byMetrics), 0)
	if !found {
		return span{}
	}
	same, count := span{from, from}, 0
	for n := range t.numbers(span{from, t.end}) {
		if count == next.run.count || !bytes.Equal(t.row(n).Metrics, next.row(count).Metrics) {
			break
		}
		same.to, count = n+1, count+1
	}
	return same
}
