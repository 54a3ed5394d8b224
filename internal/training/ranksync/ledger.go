package ranksync

import (
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

const (
	// remembered is how many settled drafts a rank may yet add a part to.
	remembered = 100
	// mostKinds bounds what is learnt from a script that names its files at random.
	mostKinds = 256
)

// A ledger sorts one attempt's parts into drafts, and rules on which are whole. It is a pure state machine:
// it does no I/O, has no clock, and is not safe for concurrent use.
type ledger struct {
	team Group
	// keep is how many checkpoints the run keeps, or 0 for all.
	keep int

	progress []Progress // by rank
	finished rankSet
	// last has each rank's last part, and the draft that it is in.
	last  map[int]placed
	kinds map[string]*kind

	drafts []*draft
	made   int
	ended  bool

	// full is the most parts that a sharded checkpoint of this attempt has had, and fullFrom and fullTo are the
	// numbers of the first and the last of those.
	full, fullFrom, fullTo int
	origin                 inheritance
	// extras are the patterns of what one rank has given alone, sorted. Sharded checkpoints pass them on.
	extras []string
}

type placed struct {
	*part
	in *draft
}

// An inheritance is what the checkpoint that an attempt resumes from says about those to come.
type inheritance struct {
	// parts is how many to expect, if it was sharded, and patterns are those of its files.
	parts    int
	patterns []string
	// extras are the patterns of files that came between sharded checkpoints, and so are no sign of their end.
	extras []string
	// upheld says that the attempt has tried to save from as many ranks, and lapsed that it plainly does not.
	upheld, lapsed bool
}

func newLedger(team Group) *ledger {
	return &ledger{team: team, progress: make([]Progress, team.Ranks), last: map[int]placed{}, kinds: map[string]*kind{}}
}

func (l *ledger) inherit(m checkpoint.Manifest) {
	switch {
	case !m.Sharded:
		return
	case m.Parts == m.Ranks:
		l.origin.parts = l.team.Ranks
	case m.Ranks == l.team.Ranks:
		l.origin.parts = m.Parts
	default: // some ranks of a group that has been resized: most likely each node's first
		l.origin.parts = l.team.Replicas
	}
	var names []string
	for _, file := range m.Files {
		names = append(names, file.Name)
	}
	l.origin.patterns, l.origin.extras, l.extras = patternsOf(names), m.Extras, slices.Clone(m.Extras)
}

// advance takes news of a rank, which may come out of order.
func (l *ledger) advance(rank int, p Progress) {
	old := &l.progress[rank]
	old.Collectives, old.Meetings = max(old.Collectives, p.Collectives), max(old.Meetings, p.Meetings)
	old.Steps, old.Stops = max(old.Steps, p.Steps), max(old.Stops, p.Stops)
	if !old.Rows.Beyond(p.Rows) && !old.Rows.Outnumbers(p.Rows) {
		old.Rows = p.Rows
	}
}

// offer adds a rank's part to the draft that it belongs to, or to a new one.
func (l *ledger) offer(rank int, offer Offer) (*draft, *part) {
	before := l.last[rank]
	p := newPart(rank, offer, before.part)
	if !p.Refused {
		p.kind = l.kindOf(p)
	}
	l.disown(p)
	d := l.draftFor(p)
	if d == nil {
		l.made++
		d = newDraft(l.made, p)
		l.drafts = append(l.drafts, d)
	}
	if before.in != nil && before.in.broken && before.in.match(p) != apart {
		d.expected.addAll(&before.in.ranks)
	}
	d.add(p)
	l.last[rank] = placed{p, d}
	l.advance(rank, p.At)
	if l.origin.parts > 0 && (p.sharded() || len(l.last) >= l.origin.parts) {
		l.origin.upheld = true
	}
	return d, p
}

func (l *ledger) kindOf(p *part) *kind {
	patterns := patternsOf(p.Names)
	key := strings.Join(patterns, "\x00")
	k := l.kinds[key]
	if k == nil {
		if k = (&kind{patterns: patterns, lowest: l.team.Ranks}); len(l.kinds) < mostKinds {
			l.kinds[key] = k
		}
	}
	if !p.whole() {
		k.givers.add(p.rank)
		k.lowest = min(k.lowest, p.rank)
	}
	return k
}

// disown casts doubt on a draft that was paired across collectives, if p shows that its rank's true part came later.
func (l *ledger) disown(p *part) {
	before := l.last[p.rank]
	if before.in == nil || before.Detached || p.Detached || p.whole() || !p.ticked {
		return
	}
	order, comparable := before.position.Compare(p.position)
	if p.At.clock() <= before.in.at.clock() && (!comparable || order == 0) {
		before.in.doubt = "its parts may be of different steps"
	}
}

// draftFor returns the first of the drafts that p is likeliest to belong to, or nil.
func (l *ledger) draftFor(p *part) (found *draft) {
	var best fit
	strangers := 0
	for _, d := range l.drafts {
		f := l.fit(d, p)
		if f.stranger {
			strangers++
		}
		if f.better(best) {
			found, best = d, f
		}
	}
	if found == nil || best.stranger && strangers > 1 {
		return nil
	}
	if !found.tentative && best.stranger {
		found.tentative, found.passed, found.far = true, 0, 0
	}
	if own := found.partOf[p.rank]; own != nil && overlap(own.Names, p.Names) {
		found.doubt = "a rank gave two parts that could belong to it"
		return nil
	}
	return found
}

// A fit is how well a part suits a draft.
type fit struct {
	match match
	// stranger says that only the moment links them: neither their files' names, nor the script's word, nor the past.
	stranger bool
	// replaceable says that a part has failed, so that its rank may have tried again in a later draft.
	replaceable bool
}

func (f fit) better(other fit) bool {
	switch {
	case f.match == apart || other.match == apart:
		return f.match != apart
	case f.stranger != other.stranger:
		return other.stranger
	case f.replaceable != other.replaceable && min(f.match, other.match) >= sameStep:
		return other.replaceable
	}
	return f.match > other.match
}

func (l *ledger) fit(d *draft, p *part) fit {
	own := d.partOf[p.rank]
	// A rank's second part joins only a draft that took its first, such as a best model, for want of a better.
	if own != nil && (!d.tentative || d.broken || d.learnt || p.Refused || !d.resembles(p) || d.resembles(own)) {
		return fit{}
	}
	f := fit{match: d.match(p), replaceable: d.broken}
	first := d.first
	if f.match == uneven && l.progress[first.rank].Steps > first.At.Steps {
		return fit{} // its rank trains on without collectives, so they tell nothing
	}
	if f.match == apart || p.Refused || first.Refused || first.sharded() && p.sharded() || d.resembles(p) {
		return f
	}
	if l.hasGivenLike(first.rank, p) || l.hasGivenLike(p.rank, first) {
		return fit{} // that one is yet to come
	}
	f.stranger = !p.kind.company.has(first.rank) || !first.kind.company.has(p.rank)
	return f
}

// hasGivenLike reports whether a rank has ever given what looks like a shard beside another rank's part.
func (l *ledger) hasGivenLike(rank int, p *part) bool {
	for _, k := range l.kinds {
		if k.givers.has(rank) && alike(k, rank, p.kind, p.rank) {
			return true
		}
	}
	return false
}

func overlap(a, b []string) bool {
	sorted := slices.Sorted(slices.Values(a))
	return slices.ContainsFunc(b, func(name string) bool { return inSorted(sorted, name) })
}

// find returns the part that a rank is storing under that name.
func (l *ledger) find(rank int, name string) (*draft, *part) {
	for _, d := range slices.Backward(l.drafts) {
		if d.name == name {
			if p := d.partOf[rank]; p != nil && !p.done {
				return d, p
			}
		}
	}
	return nil, nil
}

// finish records that a part is stored, or never will be.
func (d *draft) finish(p *part, stored bool) {
	p.done, d.broken = true, d.broken || !stored
	d.storing--
}

// forget drops the drafts that no part can join any more.
func (l *ledger) forget() {
	l.drafts = slices.DeleteFunc(l.drafts, func(d *draft) bool {
		settled := d.storing == 0 && (d.standing.state == committed || d.standing.state == discarded)
		closed := d.first.whole() || d.count == l.team.Ranks && d.first.At.clock() == d.at.clock()
		return settled && (closed || d.passed == l.team.Ranks && d.number <= l.made-remembered)
	})
}
