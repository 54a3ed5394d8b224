package ranksync

import (
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/training/checkpoint"
)

const (
	// mostSettled is how many settled drafts are kept, in case a rank adds a part to one.
	mostSettled = 100
	// mostLayouts bounds what is remembered of a script that names its files at random.
	mostLayouts = 256
)

// A planner sorts one attempt's parts into drafts, and decides which are whole. It is a pure state machine: it does no
// I/O, has no clock, and is not safe for concurrent use.
type planner struct {
	group Group
	// keep is how many checkpoints the run keeps, or 0 for all.
	keep int

	progress []Progress // by rank
	finished rankSet
	// last has each rank's last part, and the draft that it is in.
	last    map[int]placed
	layouts map[string]*layout

	drafts     []*draft
	lastNumber int
	ended      bool

	// full is the most parts that a sharded checkpoint of this attempt has had. fullFrom and fullTo are the numbers of
	// the first and the last draft that had the most so far.
	full, fullFrom, fullTo int
	expected               expectation
	// extras are the sorted patterns of the files that one rank has given alone. Sharded manifests carry them on.
	extras []string
}

type placed struct {
	*part
	in *draft
}

// An expectation is what the checkpoint that an attempt resumes from says about the checkpoints to come.
type expectation struct {
	// parts is how many to expect, if it was sharded, and patterns are those of its files.
	parts    int
	patterns []string
	// extras are the patterns of files that were saved between sharded checkpoints, so do not show that sharding ended.
	extras []string
	// stillSharded says that the attempt has tried to save from as many ranks, and shardingEnded that it clearly does
	// not.
	stillSharded, shardingEnded bool
}

func newPlanner(group Group) *planner {
	return &planner{
		group: group, progress: make([]Progress, group.Ranks), last: map[int]placed{}, layouts: map[string]*layout{},
	}
}

func (pl *planner) resumeFrom(m checkpoint.Manifest) {
	switch {
	case !m.Sharded:
		return
	case m.Parts == m.Ranks:
		pl.expected.parts = pl.group.Ranks
	case m.Ranks == pl.group.Ranks:
		pl.expected.parts = m.Parts
	default: // some ranks of a group that has been resized: most likely each node's first
		pl.expected.parts = pl.group.Replicas
	}
	var names []string
	for _, file := range m.Files {
		names = append(names, file.Name)
	}
	pl.expected.patterns, pl.expected.extras, pl.extras = patternsOf(names), m.Extras, slices.Clone(m.Extras)
}

// advance records a rank's progress, which may arrive out of order.
func (pl *planner) advance(rank int, p Progress) {
	old := &pl.progress[rank]
	old.Collectives, old.Barriers = max(old.Collectives, p.Collectives), max(old.Barriers, p.Barriers)
	old.Steps, old.Stops = max(old.Steps, p.Steps), max(old.Stops, p.Stops)
	if !old.Rows.Beyond(p.Rows) && !old.Rows.Outnumbers(p.Rows) {
		old.Rows = p.Rows
	}
}

// offer adds a rank's part to the draft that it belongs to, or to a new one.
func (pl *planner) offer(rank int, offer Offer) (*draft, *part) {
	before := pl.last[rank]
	p := newPart(rank, offer, before.part)
	if !p.Refused {
		p.layout = pl.layoutOf(p)
	}
	pl.checkPairing(p)
	d := pl.draftFor(p)
	if d == nil {
		pl.lastNumber++
		d = newDraft(pl.lastNumber, p)
		pl.drafts = append(pl.drafts, d)
	}
	if before.in != nil && before.in.failed && before.in.match(p) != apart {
		d.expected.addAll(&before.in.ranks)
	}
	d.add(p)
	pl.last[rank] = placed{p, d}
	pl.advance(rank, p.At)
	if pl.expected.parts > 0 && (p.sharded() || len(pl.last) >= pl.expected.parts) {
		pl.expected.stillSharded = true
	}
	return d, p
}

func (pl *planner) layoutOf(p *part) *layout {
	patterns := patternsOf(p.Names)
	key := strings.Join(patterns, "\x00")
	k := pl.layouts[key]
	if k == nil {
		k = &layout{patterns: patterns, lowest: pl.group.Ranks}
		if len(pl.layouts) < mostLayouts {
			pl.layouts[key] = k
		}
	}
	if !p.whole() {
		k.offeredBy.add(p.rank)
		k.lowest = min(k.lowest, p.rank)
	}
	return k
}

// checkPairing marks a draft that was paired across collectives as doubtful, if p shows that its rank's true part came
// later.
func (pl *planner) checkPairing(p *part) {
	before := pl.last[p.rank]
	if before.in == nil || before.Detached || p.Detached || p.whole() || !p.afterCollective {
		return
	}
	order, comparable := before.position.Compare(p.position)
	if p.At.clock() <= before.in.at.clock() && (!comparable || order == 0) {
		before.in.doubt = "its parts may be of different steps"
	}
}

// draftFor returns the first of the drafts that p is likeliest to belong to, or nil.
func (pl *planner) draftFor(p *part) (found *draft) {
	var best fit
	unrelated := 0
	for _, d := range pl.drafts {
		f := pl.fit(d, p)
		if f.unrelated {
			unrelated++
		}
		if f.better(best) {
			found, best = d, f
		}
	}
	if found == nil || best.unrelated && unrelated > 1 {
		return nil
	}
	if !found.tentative && best.unrelated {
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
	// unrelated says that only timing links the two, and not their file names, sharded=True or an earlier checkpoint.
	unrelated bool
	// replaceable says that a part of the draft has failed, so its rank may have tried again in a later draft.
	replaceable bool
}

func (f fit) better(other fit) bool {
	switch {
	case f.match == apart || other.match == apart:
		return f.match != apart
	case f.unrelated != other.unrelated:
		return other.unrelated
	case f.replaceable != other.replaceable && min(f.match, other.match) >= sameStep:
		return other.replaceable
	}
	return f.match > other.match
}

func (pl *planner) fit(d *draft, p *part) fit {
	own := d.partOf[p.rank]
	// A rank's second part joins only a draft that took its first part, such as a best model, for lack of a better one.
	if own != nil && (!d.tentative || d.failed || d.wasWhole || p.Refused || !d.resembles(p) || d.resembles(own)) {
		return fit{}
	}
	f := fit{match: d.match(p), replaceable: d.failed}
	first := d.first
	if f.match == uneven && pl.progress[first.rank].Steps > first.At.Steps {
		return fit{} // the first rank trains on without collectives, so they show nothing
	}
	if f.match == apart || p.Refused || first.Refused || first.sharded() && p.sharded() || d.resembles(p) {
		return f
	}
	if pl.hasOfferedLike(first.rank, p) || pl.hasOfferedLike(p.rank, first) {
		return fit{} // the part that really matches is yet to come
	}
	f.unrelated = !p.layout.committedWith.has(first.rank) || !first.layout.committedWith.has(p.rank)
	return f
}

// hasOfferedLike reports whether a rank has ever offered what looks like a shard beside another rank's part.
func (pl *planner) hasOfferedLike(rank int, p *part) bool {
	for _, k := range pl.layouts {
		if k.offeredBy.has(rank) && alike(k, rank, p.layout, p.rank) {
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
func (pl *planner) find(rank int, name string) (*draft, *part) {
	for _, d := range slices.Backward(pl.drafts) {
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
	p.done, d.failed = true, d.failed || !stored
	d.storing--
}

// dropSettled forgets the drafts that no part can join any more.
func (pl *planner) dropSettled() {
	pl.drafts = slices.DeleteFunc(pl.drafts, func(d *draft) bool {
		settled := d.storing == 0 && (d.status.state == committed || d.status.state == discarded)
		closed := d.first.whole() || d.count == pl.group.Ranks && d.first.At.clock() == d.at.clock()
		return settled && (closed || d.passed == pl.group.Ranks && d.number <= pl.lastNumber-mostSettled)
	})
}
