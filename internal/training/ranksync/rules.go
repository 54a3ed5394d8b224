package ranksync

import "slices"

const (
	// proof is how many checkpoints in a row, with training between them, show that a run that was
	// sharded is now saved by fewer ranks.
	proof = 3
	// mostWaiting is how many of one rank's drafts wait for the others in a run that keeps only a few checkpoints.
	mostWaiting = 8
)

// A state is what the storage is to say of a draft.
type state int

const (
	// incomplete: a part is on its way, or known to be due. Nothing is recorded, so a crash leaves it to be removed.
	incomplete state = iota
	// undecided: it may be whole. It is kept, but does not count.
	undecided
	committed
	discarded
)

type standing struct {
	state state
	// These are as in the manifest.
	unconfirmed, extra bool
	// parts is how many the record lists.
	parts int
}

// A ruling says what a draft's standing is to become.
type ruling struct {
	*draft
	want standing
}

// review returns the changes that the storage needs, oldest first. Whoever makes one sets the draft's standing.
func (l *ledger) review() (rulings []ruling) {
	l.lapse()
	l.shed()
	strays := l.strays()
	for _, d := range l.drafts {
		if want := l.rule(d, strays); want != d.standing {
			rulings = append(rulings, ruling{d, want})
		}
	}
	return rulings
}

func (l *ledger) rule(d *draft, strays []*draft) standing {
	held := standing{state: undecided, parts: len(d.parts)}
	dropped := standing{state: discarded, parts: len(d.parts)}
	storing := d.storing > 0 && !l.ended
	switch {
	case d.standing.state == discarded && len(d.parts) == d.standing.parts:
		return d.standing
	case storing && d.standing.state == committed: // it had seemed whole
		return standing{state: undecided}
	case storing:
		return d.standing
	case d.shed:
		return dropped
	case (d.broken || d.storing > 0) && d.learnt:
		return held
	case d.broken || d.storing > 0:
		return dropped
	case d.doubt != "":
		return held
	}
	l.scan(d)
	passed := d.passed == l.team.Ranks
	switch lacks := l.lacksPart(d); {
	case lacks && (passed || d.standing.state != incomplete):
		return held
	case lacks && l.ended:
		return dropped
	case lacks:
		return d.standing
	case !passed || l.mayLackPart(d, strays):
		return held
	}
	if l.learn(d); d.doubt != "" {
		return held
	}
	whole := standing{state: committed, parts: len(d.parts)}
	if l.isShort(d) {
		whole.extra = !l.origin.lapsed || d.first.kind.within(l.origin.extras)
		whole.unconfirmed = !whole.extra
	}
	whole.extra = whole.extra || l.inferred(d) && d.count < l.full && d.number > l.fullFrom
	whole.unconfirmed = whole.unconfirmed || d.far < l.team.Ranks
	return whole
}

// inferred reports whether a draft's wholeness is neither the script's word, nor shown by a part from every rank.
func (l *ledger) inferred(d *draft) bool { return !d.first.whole() && d.count < l.team.Ranks }

// scan finds how many ranks are done with a draft. None ever comes back, so it goes on from the last scan.
func (l *ledger) scan(d *draft) {
	if d.first.whole() {
		d.passed, d.far = l.team.Ranks, l.team.Ranks
	}
	// Ranks that take turns, with a barrier after each, all have theirs within this many.
	turns := int64(l.team.Ranks)
	near := int64(1)
	if d.first.named && d.first.kind.commits == 0 {
		near = turns
	}
	for d.passed < l.team.Ranks && l.isDone(d, d.passed, near) {
		d.passed++
	}
	for d.far < l.team.Ranks && l.isDone(d, d.far, turns) {
		d.far++
	}
}

// isDone reports whether a rank has given its part, or gone on without: by that many collectives, or another sign.
func (l *ledger) isDone(d *draft, rank int, collectives int64) bool {
	now, giver := l.progress[rank], l.progress[d.first.rank]
	switch gave := d.ranks.has(rank); {
	case l.finished.has(rank), gave && (!d.tentative || l.last[rank].in != d):
		return true
	case gave:
		collectives = 1
	case d.first.Detached && l.last[d.first.rank].in == d:
		return false // the rank's own thread may be late, whatever its training has reached
	}
	// A rank with more data may have more steps by the same point, but the giver takes no more until it joins in.
	stepped := now.Steps > d.at.Steps && giver.Steps >= d.at.Steps+2
	return now.clock()-d.at.clock() >= collectives || stepped || now.Rows.Beyond(d.at.Rows) || now.outpaces(d.at)
}

// lacksPart reports whether a rank that is known to give parts of such a checkpoint has not.
func (l *ledger) lacksPart(d *draft) bool {
	if !l.inferred(d) {
		return false
	}
	if d.sharded || !d.expected.within(&d.ranks) {
		return true
	}
	for own, rank := range d.kinds {
		if d.learnt && own.commits > 1 {
			return false // that was a habit, and what other ranks have given since is a change of it
		}
		if !own.company.within(&d.ranks) {
			return true
		}
		for _, k := range l.kinds {
			if !k.givers.within(&d.ranks) && (k.within(own.patterns) || k.lowest < rank && own.within(k.patterns)) {
				return true
			}
		}
	}
	return false
}

// mayLackPart reports whether there is reason to doubt a draft that every rank is done with.
func (l *ledger) mayLackPart(d *draft, strays []*draft) bool {
	if !l.inferred(d) {
		return false
	}
	for own := range d.kinds {
		if d.learnt && own.commits > 1 {
			return false
		}
		if l.isShort(d) && !l.origin.lapsed && own.within(l.origin.patterns) {
			return true
		}
	}
	return slices.ContainsFunc(strays, func(other *draft) bool {
		return !d.ranks.has(other.first.rank) && !other.ranks.has(d.first.rank)
	})
}

// strays returns one draft for each rank that has begun any without some other ranks, since they last saved together.
// Where two ranks have, theirs may be parts that did not find each other.
func (l *ledger) strays() (strays []*draft) {
	var firsts rankSet
	for _, d := range l.drafts {
		if l.inferred(d) && !d.broken && d.number > l.fullTo && !firsts.has(d.first.rank) {
			firsts.add(d.first.rank)
			strays = append(strays, d)
		}
	}
	return strays
}

// isShort reports whether a draft has fewer parts than the origin, with nothing later to go by.
func (l *ledger) isShort(d *draft) bool {
	return l.inferred(d) && d.count < l.origin.parts && (l.full == 0 || d.number < l.fullFrom)
}

// lapse stops expecting the origin's parts once the ranks have trained on through several checkpoints without them.
func (l *ledger) lapse() {
	if l.origin.lapsed || l.origin.parts == 0 || l.origin.upheld {
		return
	}
	run, last := 0, Progress{}
	for _, d := range l.drafts {
		if d.first.Refused || d.first.kind.within(l.origin.extras) {
			continue
		}
		moved := run == 0 || d.at.clock() > last.clock() || d.at.Steps > last.Steps
		if !l.isShort(d) || d.broken || d.passed < l.team.Ranks || !moved || l.lacksPart(d) {
			run = 0
		} else if run++; run == proof {
			l.origin.lapsed = true
		}
		last = d.at
	}
}

// learn takes a whole draft as a precedent, unless its files turn out not to agree.
func (l *ledger) learn(d *draft) {
	if d.first.whole() || d.learnt && d.learntParts == len(d.parts) {
		return
	}
	if file := d.torn(); file != "" {
		d.doubt = "ranks gave one folder, and saw different contents in " + file +
			"; call train.barrier() before and after the report, or give each rank a folder"
		return
	}
	for _, p := range d.parts {
		// A rank's earlier part is there by chance.
		if d.count == len(d.parts) || d.partOf[p.rank] == p {
			p.kind.company.addAll(&d.ranks)
		}
	}
	if !d.learnt {
		for k := range d.kinds {
			k.commits++
		}
	}
	d.learnt, d.learntParts = true, len(d.parts)
	if d.count == 1 && len(l.extras) < mostKinds {
		l.extras = slices.Compact(slices.Sorted(slices.Values(append(l.extras, d.first.kind.patterns...))))
	}
	if d.count > 1 && d.count >= l.full {
		if l.fullFrom == 0 || d.number < l.fullFrom {
			l.fullFrom = d.number
		}
		l.full, l.fullTo = d.count, max(l.fullTo, d.number)
	}
}

// shed bounds the drafts that wait. It spares the oldest that a slow rank may yet complete, and the newest.
func (l *ledger) shed() {
	if l.keep == 0 {
		return
	}
	waiting := map[int][]*draft{}
	for _, d := range l.drafts {
		if d.shed || d.storing > 0 || d.standing.state > undecided {
			continue
		}
		own := slices.Concat(waiting[d.first.rank], []*draft{d})
		if len(own) > max(l.keep+1, mostWaiting) {
			i := 1
			if own[0].passed == l.team.Ranks {
				i = 0
			}
			own[i].shed = true
			own = slices.Delete(own, i, i+1)
		}
		waiting[d.first.rank] = own
	}
}

// curious reports whether news of the ranks' progress could change a ruling.
func (l *ledger) curious() bool {
	return !l.ended && slices.ContainsFunc(l.drafts, func(d *draft) bool {
		open := d.standing.state != discarded && !d.broken && d.doubt == ""
		return open && d.far < l.team.Ranks && (d.tentative || l.inferred(d) && !l.lacksPart(d))
	})
}
