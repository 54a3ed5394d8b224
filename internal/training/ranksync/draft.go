package ranksync

import (
	"time"

	"github.com/corral-ml/corral/internal/training/reports"
)

// A draft is the parts that ranks have given at one point of the training.
type draft struct {
	number int
	// first is its first part, and parts has all, as they came. Those that were refused have no files.
	first *part
	parts []*part
	// ranks are those with a part, count says how many, and partOf has each one's last.
	ranks  rankSet
	partOf map[int]*part
	count  int
	// kinds has the lowest rank to give each.
	kinds map[*kind]int
	// at is where its first part was given, but with the latest clock of any.
	at Progress
	// sharded says that a rank has told that every rank gives a part.
	sharded bool
	// storing counts the parts that are on their way.
	storing int
	// expected are ranks that it needs whatever their kinds, since it repeats a draft of theirs that failed.
	expected rankSet

	// tentative says that its parts were paired on a weak sign, so that a giver may yet bring a likelier one.
	tentative bool
	// doubt says why it will never be committed, and broken that a part has failed.
	doubt  string
	broken bool
	// Every rank below passed has given a part or gone on, and every rank below far has gone well beyond.
	passed, far int
	// learnt says that it has been whole, and so taught the ledger about its kinds.
	learnt      bool
	learntParts int
	// shed says that it is removed to save room.
	shed bool

	// name is its folder's, once a part has files. standing is what the storage says of it.
	name     string
	began    time.Time
	standing standing
	contents
}

type part struct {
	Offer
	rank     int
	kind     *kind
	position reports.Position
	// ticked says that the rank has been through a collective since its last part.
	ticked bool
	// named says that its files have its rank in their names.
	named bool
	done  bool
	sums  []sum
}

// newPart takes the rank's part before this one, if any.
func newPart(rank int, offer Offer, before *part) *part {
	p := &part{Offer: offer, rank: rank, position: reports.PositionOf(offer.Metrics), named: namesRank(offer.Names, rank)}
	if p.ticked = p.At.clock() > 0; before != nil {
		p.ticked = p.At.clock() > before.At.clock()
	}
	return p
}

func (p *part) whole() bool   { return p.Sharded != nil && !*p.Sharded }
func (p *part) sharded() bool { return p.Sharded != nil && *p.Sharded }

func newDraft(number int, first *part) *draft {
	return &draft{
		number: number, first: first, at: first.At, partOf: map[int]*part{}, kinds: map[*kind]int{},
		contents: newContents(),
	}
}

func (d *draft) add(p *part) {
	if !d.ranks.has(p.rank) {
		d.count++
	}
	d.parts = append(d.parts, p)
	d.ranks.add(p.rank)
	d.partOf[p.rank] = p
	if p.At.clock() > d.at.clock() {
		d.at.Collectives, d.at.Meetings, d.passed, d.far = p.At.Collectives, p.At.Meetings, 0, 0
	}
	if p.done = p.Refused; p.Refused {
		d.broken = true
		return
	}
	d.storing++
	d.sharded = d.sharded || p.sharded()
	if lowest, known := d.kinds[p.kind]; !known || p.rank < lowest {
		d.kinds[p.kind] = p.rank
	}
}

// resembles reports whether a part looks like a shard beside another rank's in the draft.
func (d *draft) resembles(p *part) bool {
	for k, rank := range d.kinds {
		if rank != p.rank && alike(k, rank, p.kind, p.rank) {
			return true
		}
	}
	return false
}

// A match is how sure it is that two ranks gave their parts at one point of the training.
type match int

const (
	apart match = iota
	// uneven: no collective lies between them, though one rank has taken more steps, as with more data.
	uneven
	// inOrder: nothing tells one point from the next, so a rank's nth part goes with another's nth.
	inOrder
	sameStep
	sameCollective
)

func (d *draft) match(p *part) match {
	first := d.first
	order, comparable := first.position.Compare(p.position)
	exact, told := comparable && p.position.Exact(), first.sharded() && p.sharded()
	gap, sameSteps := p.At.clock()-first.At.clock(), p.At.Steps == first.At.Steps
	switch {
	case first.whole() || p.whole() || comparable && order != 0:
		return apart
	case (first.Detached || p.Detached) && exact:
		return sameStep
	case first.Detached || p.Detached:
		return inOrder
	case gap == 0 && (p.ticked || first.ticked) && sameSteps:
		return sameCollective
	case gap == 0 && (p.ticked || first.ticked):
		return uneven
	case !sameSteps:
		return apart
	case exact, p.At.Steps > 0 && gap != 0:
		return sameStep
	case gap == 0 && (told || !p.At.outpaces(first.At) && !first.At.outpaces(p.At)):
		return inOrder
	}
	return apart
}
