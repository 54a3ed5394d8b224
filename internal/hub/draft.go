package hub

import (
	"encoding/json"
	"time"

	"github.com/corral-ml/corral/internal/checkpoint"
	"github.com/corral-ml/corral/internal/reports"
)

// A draft is a checkpoint that ranks may still add to.
type draft struct {
	number int
	name   string
	began  time.Time
	// These are from its first offer.
	first    int
	sharded  *bool
	clock    int
	position reports.Position

	parts map[int]*part
	// arrived counts those that are stored.
	arrived int
	// The first rank to offer a file's name stores it.
	owners map[string]int
	// counted says that it has been committed at some time.
	committed, counted, spoilt bool
}

type part struct {
	folder  string
	names   []string
	metrics json.RawMessage
	files   []checkpoint.File
	stored  bool
}

func newDraft(number, rank int, offer Offer) *draft {
	return &draft{
		number: number, began: time.Now(), first: rank, sharded: offer.Sharded, clock: offer.Clock, position: reports.PositionOf(offer.Metrics),
		parts: map[int]*part{}, owners: map[string]int{},
	}
}

func (d *draft) inferred() bool { return d.sharded == nil }
func (d *draft) whole() bool    { return d.sharded != nil && !*d.sharded }
func (d *draft) waiting() bool  { return !d.committed && !d.spoilt }
func (d *draft) lone() bool     { return d.inferred() && len(d.parts) == 1 }

func (d *draft) stored() bool { return d.arrived == len(d.parts) }

// likeness says how sure it is that two ranks gave their parts at one point of the training: 2, 1, or 0 if they did not.
func (d *draft) likeness(other *draft) int {
	order, comparable := d.position.Compare(other.position)
	switch {
	case d.whole() || other.whole():
	case !d.inferred() && !other.inferred():
		return 2 // they pair in order
	case comparable && order != 0:
	case d.clock == other.clock && (d.inferred() == other.inferred() || !d.committed || d.position.Exact() && comparable):
		return 2
	case comparable && d.position.Exact():
		return 1
	}
	return 0
}
