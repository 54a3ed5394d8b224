package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/corral-ml/corral/internal/checkpoint"
	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/units"
)

const (
	// benefitOfDoubt is how many checkpoints one rank must give alone, in a run that was sharded, to show that it no longer is.
	benefitOfDoubt = 3
	// remembered is how many committed checkpoints another rank may yet add a part to.
	remembered = 100
	// overdue is how long a checkpoint waits for a part before the user is told.
	overdue = 10 * time.Minute
)

// An assembly makes one attempt's checkpoints out of what its ranks give.
//
// No rank waits for another, so whether a part is a whole checkpoint has to be inferred.
// It is whole for as long as only one rank gives any. Once a second does, each needs every rank.
type assembly struct {
	*run
	team Team

	// origin is what the attempt resumes from. It is found once, so that all ranks get the same.
	origin       *checkpoint.Manifest
	found, ended bool
	wasSharded   bool

	drafts []*draft
	made   int
	// joined holds the number of the last draft that each rank has a part in, and handed what it was last given to load.
	joined map[int]int
	handed map[int]string
}

type draft struct {
	number   int
	name     string
	began    time.Time
	sharded  *bool
	position reports.Position
	parts    map[int]*part
	// The first rank to offer a file's name stores it.
	owners            map[string]int
	committed, spoilt bool
}

type part struct {
	folder  string
	metrics json.RawMessage
	files   []checkpoint.File
	stored  bool
}

func (a *assembly) findOrigin(ctx context.Context) (err error) {
	if a.found {
		return nil
	}
	if err = a.claim(ctx, false); err == nil {
		a.origin, err = a.shelf.Resume(ctx)
	}
	if a.found = err == nil; a.found && a.origin != nil {
		a.wasSharded = a.origin.Sharded
	}
	return err
}

// checkpointFor returns what the attempt began with or, to a rank that has given one since, the latest.
func (a *assembly) checkpointFor(ctx context.Context, rank int) (*checkpoint.Manifest, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.findOrigin(ctx); err != nil {
		return nil, err
	}
	latest := a.shelf.Latest()
	if _, gave := a.handed[rank]; !gave || latest == nil {
		if a.origin != nil {
			a.shelf.Notify("resuming from " + a.shelf.Store.Locate(a.origin.Name))
		}
		return a.origin, nil
	}
	m, err := checkpoint.ReadManifest(ctx, a.shelf.Store, latest.Name)
	a.handed[rank] = latest.Name
	return &m, err
}

func (a *assembly) offer(ctx context.Context, rank int, offer Offer) (name string, copies []checkpoint.Copy, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended {
		return "", nil, errOver
	}
	if err = a.claim(ctx, true); err == nil {
		err = a.findOrigin(ctx)
	}
	if err != nil {
		return "", nil, err
	}
	if a.handed == nil {
		a.handed = map[int]string{}
	}
	a.handed[rank] = ""
	d := a.draftFor(rank, offer)
	if len(d.parts) > 0 {
		if err := a.reopen(ctx, d); err != nil {
			return "", nil, err
		}
	}
	d.parts[rank] = &part{folder: offer.Folder, metrics: offer.Metrics}
	for _, file := range offer.Names {
		_, taken := d.owners[file]
		if copies = append(copies, checkpoint.Copy{Name: file, SumOnly: taken || d.spoilt}); !taken {
			d.owners[file] = rank
		}
	}
	if i := slices.IndexFunc(a.drafts, (*draft).waiting); i >= 0 && time.Since(a.drafts[i].began) > overdue {
		a.explain(a.drafts[i])
	}
	return d.name, copies, nil
}

func (d *draft) whole() bool   { return d.sharded != nil && !*d.sharded }
func (d *draft) waiting() bool { return !d.committed && !d.spoilt }

// draftFor returns the rank's next draft, passing over any whose step is not the offer's.
func (a *assembly) draftFor(rank int, offer Offer) *draft {
	d := &draft{number: a.made + 1, began: time.Now(), sharded: offer.Sharded, position: reports.PositionOf(offer.Metrics)}
	i := slices.IndexFunc(a.drafts, func(other *draft) bool {
		order, comparable := other.position.Compare(d.position)
		return other.number > a.joined[rank] && !other.whole() && !d.whole() && (order == 0 || !comparable)
	})
	if i >= 0 {
		d = a.drafts[i]
	} else {
		d.name, d.parts, d.owners = a.shelf.NewName(), map[int]*part{}, map[string]int{}
		a.drafts, a.made = append(a.drafts, d), d.number
	}
	if !d.whole() {
		a.joined[rank] = d.number
	}
	return d
}

// reopen takes back a draft, and those after it, that passed for whole before a second rank came.
func (a *assembly) reopen(ctx context.Context, from *draft) error {
	for _, d := range slices.Backward(a.drafts) {
		if d.number >= from.number && d.committed && !d.whole() && len(d.parts) < a.team.Ranks {
			if err := a.shelf.Withdraw(ctx, d.name); err != nil {
				return err
			}
			d.committed = false
		}
	}
	return nil
}

func (a *assembly) stored(ctx context.Context, rank int, stored Stored) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.drafts, func(d *draft) bool { return d.name == stored.Name })
	if i < 0 || a.ended {
		return errOver
	}
	own := a.drafts[i].parts[rank]
	own.files, own.stored = stored.Files, true
	return a.commitReady(ctx, false)
}

// complete reports whether a draft has all the parts that it will get. Finished says that every rank has.
func (a *assembly) complete(d *draft, finished bool) bool {
	for _, p := range d.parts {
		if !p.stored {
			return false
		}
	}
	switch {
	case len(d.parts) == a.team.Ranks || d.whole():
		return true
	case d.sharded != nil || len(a.joined) > 1:
		return false
	}
	return !a.wasSharded || finished || a.made >= benefitOfDoubt
}

func (a *assembly) commitReady(ctx context.Context, finished bool) error {
	for _, d := range a.drafts {
		if !d.waiting() || !a.complete(d, finished) {
			continue
		}
		m := checkpoint.Manifest{
			Name: d.name, Job: a.job, Attempt: a.team.Attempt, Time: time.Now(), Sharded: len(d.parts) > 1 || a.team.Ranks == 1 && a.wasSharded,
			Metrics: d.parts[slices.Min(slices.Collect(maps.Keys(d.parts)))].metrics,
		}
		if m.Files = a.merge(d); d.spoilt {
			continue
		}
		if err := a.shelf.Commit(ctx, m); err != nil {
			return err
		}
		if _, found := reports.Number(m.Metrics, a.shelf.Policy.Metric); !found && a.shelf.Policy.Metric != "" {
			a.shelf.Notify(fmt.Sprintf("warning: a checkpoint came without a number called %q, so it cannot be the best", a.shelf.Policy.Metric))
		}
		d.committed = true
	}
	a.prune(ctx)
	return nil
}

// merge returns a draft's files, and checks those that several ranks gave.
func (a *assembly) merge(d *draft) []checkpoint.File {
	kept := map[string]checkpoint.File{}
	for rank, p := range d.parts {
		for _, file := range p.files {
			if d.owners[file.Name] == rank {
				kept[file.Name] = file
			}
		}
	}
	for _, p := range d.parts {
		for _, file := range p.files {
			switch {
			case file == kept[file.Name]:
			case p.folder == d.parts[d.owners[file.Name]].folder:
				d.spoilt = true
				a.shelf.Notify(fmt.Sprintf("WARNING: a checkpoint was NOT kept: ranks gave one folder, %s, and saw different contents in %s; "+
					"call train.barrier() before and after the report, or give each rank a folder", p.folder, file.Name))
			default:
				a.shelf.Notify(fmt.Sprintf("WARNING: ranks gave different files called %s, and a checkpoint holds only the first to arrive; put the rank in its name", file.Name))
			}
		}
	}
	return slices.SortedFunc(maps.Values(kept), func(a, b checkpoint.File) int { return strings.Compare(a.Name, b.Name) })
}

func (a *assembly) prune(ctx context.Context) {
	var inUse []string
	if !a.ended {
		if inUse = slices.Collect(maps.Values(a.handed)); a.origin != nil {
			inUse = append(inUse, a.origin.Name)
		}
	}
	removed := a.shelf.Prune(ctx, inUse...)
	a.drafts = slices.DeleteFunc(a.drafts, func(d *draft) bool {
		if slices.Contains(removed, d.name) {
			d.committed, d.spoilt = false, true // a late part has nothing to join
		}
		settled := !d.waiting() && !slices.ContainsFunc(slices.Collect(maps.Values(d.parts)), func(p *part) bool { return !p.stored })
		if settled && d.spoilt && len(d.parts) > 1 {
			_ = a.shelf.Store.Remove(ctx, d.name) // or the next job does
		}
		return settled && (d.whole() || len(d.parts) == a.team.Ranks || d.number <= a.made-remembered)
	})
}

func (a *assembly) explain(d *draft) {
	var missing []int
	for rank := range a.team.Ranks {
		if d.parts[rank] == nil {
			missing = append(missing, rank)
		}
	}
	if len(missing) > 0 {
		a.shelf.Notify(fmt.Sprintf("%s is not committed: it has no part from %s; report a checkpoint that is whole with sharded=False", d.name, units.Ranks(missing)))
	}
}

// settle commits what it can and removes the rest, once. Finished says that every rank has.
func (a *assembly) settle(finished bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx := context.Background()
	again := a.ended
	if a.ended = true; again || a.claimed == "" {
		return
	}
	if err := a.commitReady(ctx, finished); err != nil {
		a.shelf.Notify(fmt.Sprintf("WARNING: the last checkpoint could not be committed: %v", err))
	}
	explained := false
	for _, d := range a.drafts {
		if d.waiting() && !explained && (finished || len(a.joined) == 1) { // else a crash says enough
			a.explain(d)
			explained = true
		}
		if d.waiting() {
			_ = a.shelf.Store.Remove(ctx, d.name) // or the next job does
		}
	}
}
