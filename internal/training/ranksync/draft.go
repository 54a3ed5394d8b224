package ranksync

import (
	"time"

	"github.com/corral-ml/corral/internal/training/reports"
)

// A draft is a checkpoint in the making: the parts that ranks have given at one point of the training.
type draft struct {
	number int
	// parts holds all its parts in order of arrival, from first on. A part that was refused has no files.
	first *part
	parts []*part
	// ranks are the ranks with a part, count is their number, and partOf has each one's last part.
	ranks  rankSet
	partOf map[int]*part
	count  int
	// layouts has the lowest rank that gave a part of each layout.
	layouts map[*layout]int
	// at is the progress at which its first part was given, but with the latest clock of any part.
	at Progress
	// sharded says that some rank has passed sharded=True.
	sharded bool
	// storing counts the parts that are being uploaded.
	storing int
	// expected are ranks that it needs whatever their layouts, because it repeats a failed draft that they had parts
	// in.
	expected rankSet

	// tentative says that its parts were paired on weak evidence, so one of its ranks may yet give a likelier part.
	tentative bool
	// doubt says why it will never be committed, and failed that a part could not be stored.
	doubt  string
	failed bool
	// Every rank below passed has given a part or gone on, and every rank below far has gone well beyond it.
	passed, far int
	// wasWhole says that it has been found whole, when it had wholeParts parts, and is a precedent for its layouts.
	wasWhole   bool
	wholeParts int
	// evicted says that it is removed to save space.
	evicted bool

	// name is the name of its folder, once a part has files. status is what the storage now records of it.
	name   string
	began  time.Time
	status status
	contents
}

// A part is what one rank has given of a checkpoint.
type part struct {
	Offer
	rank     int
	layout   *layout
	position reports.Position
	// afterCollective says that the rank has been through a collective since its last part.
	afterCollective bool
	// named says that its files have its rank in their names.
	named bool
	done  bool
	sums  []sum
}

// newPart is also given the rank's previous part, or nil.
func newPart(rank int, offer Offer, before *part) *part {
	p := &part{Offer: offer, rank: rank, position: reports.PositionOf(offer.Metrics)}
	p.named, p.afterCollective = namesRank(offer.Names, rank), p.At.clock() > 0
	if before != nil {
		p.afterCollective = p.At.clock() > before.At.clock()
	}
	return p
}

func (p *part) whole() bool   { return p.Sharded != nil && !*p.Sharded }
func (p *part) sharded() bool { return p.Sharded != nil && *p.Sharded }

func newDraft(number int, first *part) *draft {
	return &draft{
		number: number, first: first, at: first.At, partOf: map[int]*part{}, layouts: map[*layout]int{},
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
		d.at.Collectives, d.at.Barriers, d.passed, d.far = p.At.Collectives, p.At.Barriers, 0, 0
	}
	p.done = p.Refused
	if p.Refused {
		d.failed = true
		return
	}
	d.storing++
	d.sharded = d.sharded || p.sharded()
	if lowest, known := d.layouts[p.layout]; !known || p.rank < lowest {
		d.layouts[p.layout] = p.rank
	}
}

// resembles reports whether a part looks like a shard beside another rank's in the draft.
func (d *draft) resembles(p *part) bool {
	for k, rank := range d.layouts {
		if rank != p.rank && alike(k, rank, p.layout, p.rank) {
			return true
		}
	}
	return false
}

// A match says how sure it is that two ranks gave their parts at one point of the training, from least to most sure.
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
	case gap == 0 && (p.afterCollective || first.afterCollective) && sameSteps:
		return sameCollective
	case gap == 0 && (p.afterCollective || first.afterCollective):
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
