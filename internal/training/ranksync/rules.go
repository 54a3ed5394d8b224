package ranksync

import "slices"

const (
	// unshardedStreak is how many checkpoints in a row, with training between them, show that a run that was sharded is
	// now saved by fewer ranks.
	unshardedStreak = 3
	// mostWaiting is how many of one rank's drafts wait for the others in a run that keeps only a few checkpoints.
	mostWaiting = 8
)

// A state is what the storage records of a draft.
type state int

const (
	// incomplete: a part is being uploaded, or is known to be due. Nothing is recorded, so the next job removes it.
	incomplete state = iota
	// undecided: it may be whole. It is kept, but not resumed from.
	undecided
	committed
	discarded
)

type status struct {
	state state
	// unconfirmed says that a part may yet prove to be missing, so the checkpoint before must be kept. extra marks a
	// save by fewer ranks between sharded checkpoints, which is kept but not resumed from.
	unconfirmed, extra bool
	// parts is how many the record lists.
	parts int
}

// A decision says what a draft's status is to become.
type decision struct {
	*draft
	want status
}

// decide returns the changes that the storage needs, oldest first. The caller sets a draft's status once it has made
// the change.
func (pl *planner) decide() (decisions []decision) {
	pl.checkShardingEnded()
	pl.evict()
	unpaired := pl.unpaired()
	for _, d := range pl.drafts {
		if want := pl.statusOf(d, unpaired); want != d.status {
			decisions = append(decisions, decision{d, want})
		}
	}
	return decisions
}

// statusOf returns the status that a draft should have now. This is the rule for when a checkpoint counts.
func (pl *planner) statusOf(d *draft, unpaired []*draft) status {
	kept := status{state: undecided, parts: len(d.parts)}
	dropped := status{state: discarded, parts: len(d.parts)}
	storing := d.storing > 0 && !pl.ended

	// First, every part that was given must have been stored. If one was not, only a draft that once was whole stays.
	switch {
	case d.status.state == discarded && len(d.parts) == d.status.parts:
		return d.status
	case storing && d.status.state == committed: // it had seemed whole
		return status{state: undecided}
	case storing:
		return d.status
	case d.evicted:
		return dropped
	case (d.failed || d.storing > 0) && d.wasWhole:
		return kept
	case d.failed || d.storing > 0:
		return dropped
	case d.doubt != "":
		return kept
	}

	// Second, every rank must have given its part or gone on, and no rank that usually gives one may be missing.
	pl.scan(d)
	passed := d.passed == pl.group.Ranks
	switch lacks := pl.lacksPart(d); {
	case lacks && (passed || d.status.state != incomplete):
		return kept
	case lacks && pl.ended:
		return dropped
	case lacks:
		return d.status
	case !passed || pl.mayLackPart(d, unpaired):
		return kept
	}
	pl.recordPrecedent(d)
	if d.doubt != "" {
		return kept
	}

	// It is committed. If it has fewer parts than the checkpoint that was resumed, it is an extra save until the
	// script has clearly stopped sharding. So is one with fewer parts than an earlier checkpoint of this attempt.
	whole := status{state: committed, parts: len(d.parts)}
	if pl.isShort(d) {
		whole.extra = !pl.expected.shardingEnded || d.first.layout.within(pl.expected.extras)
		whole.unconfirmed = !whole.extra
	}
	whole.extra = whole.extra || pl.inferred(d) && d.count < pl.full && d.number > pl.fullFrom
	// A rank that has only just gone on may still save in its turn.
	whole.unconfirmed = whole.unconfirmed || d.far < pl.group.Ranks
	return whole
}

// inferred reports whether a draft can only be inferred to be whole: the script has not passed sharded=False, and some
// rank has given no part.
func (pl *planner) inferred(d *draft) bool { return !d.first.whole() && d.count < pl.group.Ranks }

// scan finds how many ranks are done with a draft. A rank that is done stays so, so it continues from the last scan.
func (pl *planner) scan(d *draft) {
	if d.first.whole() {
		d.passed, d.far = pl.group.Ranks, pl.group.Ranks
	}
	// Ranks that save in turns, with a barrier after each, have all saved within this many collectives.
	turns := int64(pl.group.Ranks)
	near := int64(1)
	if d.first.named && d.first.layout.commits == 0 {
		near = turns
	}
	for d.passed < pl.group.Ranks && pl.isDone(d, d.passed, near) {
		d.passed++
	}
	for d.far < pl.group.Ranks && pl.isDone(d, d.far, turns) {
		d.far++
	}
}

// isDone reports whether a rank has given its part or gone on without, as shown by that many collectives or by its
// steps and rows.
func (pl *planner) isDone(d *draft, rank int, collectives int64) bool {
	now, sender := pl.progress[rank], pl.progress[d.first.rank]
	switch gave := d.ranks.has(rank); {
	case pl.finished.has(rank), gave && (!d.tentative || pl.last[rank].in != d):
		return true
	case gave:
		collectives = 1
	case d.first.Detached && pl.last[d.first.rank].in == d:
		return false // the thread that saves may be late, however far the training has got
	}
	// A rank with more data may have taken more steps by the same point. But the sender takes no more steps until that
	// rank has joined in.
	stepped := now.Steps > d.at.Steps && sender.Steps >= d.at.Steps+2
	return now.clock()-d.at.clock() >= collectives || stepped || now.Rows.Beyond(d.at.Rows) || now.outpaces(d.at)
}

// lacksPart reports whether a rank that is known to give parts of such a checkpoint has not.
func (pl *planner) lacksPart(d *draft) bool {
	if !pl.inferred(d) {
		return false
	}
	if d.sharded || !d.expected.within(&d.ranks) {
		return true
	}
	for own, rank := range d.layouts {
		if d.wasWhole && own.commits > 1 {
			return false // it followed an established pattern, which other ranks' later parts do not undo
		}
		if !own.committedWith.within(&d.ranks) {
			return true
		}
		// A part is missing if an absent rank has been seen to write files that are named like these.
		for _, k := range pl.layouts {
			if !k.offeredBy.within(&d.ranks) && (k.within(own.patterns) || k.lowest < rank && own.within(k.patterns)) {
				return true
			}
		}
	}
	return false
}

// mayLackPart reports whether there is reason to doubt a draft that every rank is done with.
func (pl *planner) mayLackPart(d *draft, unpaired []*draft) bool {
	if !pl.inferred(d) {
		return false
	}
	for own := range d.layouts {
		if d.wasWhole && own.commits > 1 {
			return false
		}
		if pl.isShort(d) && !pl.expected.shardingEnded && own.within(pl.expected.patterns) {
			return true
		}
	}
	return slices.ContainsFunc(unpaired, func(other *draft) bool {
		return !d.ranks.has(other.first.rank) && !other.ranks.has(d.first.rank)
	})
}

// unpaired returns, for each rank, its first draft that lacks some ranks since they last all saved together. If two
// ranks have one, those may be parts of one checkpoint that were not paired.
func (pl *planner) unpaired() (unpaired []*draft) {
	var firsts rankSet
	for _, d := range pl.drafts {
		if pl.inferred(d) && !d.failed && d.number > pl.fullTo && !firsts.has(d.first.rank) {
			firsts.add(d.first.rank)
			unpaired = append(unpaired, d)
		}
	}
	return unpaired
}

// isShort reports whether a draft has fewer parts than the checkpoint that was resumed, with no later one to go by.
func (pl *planner) isShort(d *draft) bool {
	return pl.inferred(d) && d.count < pl.expected.parts && (pl.full == 0 || d.number < pl.fullFrom)
}

// checkShardingEnded stops expecting as many parts as the resumed checkpoint had, once the ranks have trained on
// through several checkpoints with fewer.
func (pl *planner) checkShardingEnded() {
	if pl.expected.shardingEnded || pl.expected.parts == 0 || pl.expected.stillSharded {
		return
	}
	run, last := 0, Progress{}
	for _, d := range pl.drafts {
		if d.first.Refused || d.first.layout.within(pl.expected.extras) {
			continue
		}
		moved := run == 0 || d.at.clock() > last.clock() || d.at.Steps > last.Steps
		if !pl.isShort(d) || d.failed || d.passed < pl.group.Ranks || !moved || pl.lacksPart(d) {
			run = 0
		} else {
			run++
		}
		if run == unshardedStreak {
			pl.expected.shardingEnded = true
		}
		last = d.at
	}
}

// recordPrecedent remembers which ranks make up a whole draft, unless its files turn out not to agree.
func (pl *planner) recordPrecedent(d *draft) {
	if d.first.whole() || d.wasWhole && d.wholeParts == len(d.parts) {
		return
	}
	if file := d.changedFile(); file != "" {
		d.doubt = "ranks gave one folder, and saw different contents in " + file +
			"; call train.barrier() before and after the report, or give each rank a folder"
		return
	}
	for _, p := range d.parts {
		// A rank's earlier part is there by chance.
		if d.count == len(d.parts) || d.partOf[p.rank] == p {
			p.layout.committedWith.addAll(&d.ranks)
		}
	}
	if !d.wasWhole {
		for k := range d.layouts {
			k.commits++
		}
	}
	d.wasWhole, d.wholeParts = true, len(d.parts)
	if d.count == 1 && len(pl.extras) < mostLayouts {
		pl.extras = slices.Compact(slices.Sorted(slices.Values(append(pl.extras, d.first.layout.patterns...))))
	}
	if d.count > 1 && d.count >= pl.full {
		if pl.fullFrom == 0 || d.number < pl.fullFrom {
			pl.fullFrom = d.number
		}
		pl.full, pl.fullTo = d.count, max(pl.fullTo, d.number)
	}
}

// evict bounds the drafts that wait. It keeps the oldest that a slow rank may yet complete, and the newest ones.
func (pl *planner) evict() {
	if pl.keep == 0 {
		return
	}
	waiting := map[int][]*draft{}
	for _, d := range pl.drafts {
		if d.evicted || d.storing > 0 || d.status.state > undecided {
			continue
		}
		own := slices.Concat(waiting[d.first.rank], []*draft{d})
		if len(own) > max(pl.keep+1, mostWaiting) {
			i := 1
			if own[0].passed == pl.group.Ranks {
				i = 0
			}
			own[i].evicted = true
			own = slices.Delete(own, i, i+1)
		}
		waiting[d.first.rank] = own
	}
}

// needsProgress reports whether the ranks' progress could change a decision.
func (pl *planner) needsProgress() bool {
	return !pl.ended && slices.ContainsFunc(pl.drafts, func(d *draft) bool {
		open := d.status.state != discarded && !d.failed && d.doubt == ""
		return open && d.far < pl.group.Ranks && (d.tentative || pl.inferred(d) && !pl.lacksPart(d))
	})
}
