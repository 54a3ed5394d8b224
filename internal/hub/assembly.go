package hub

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/checkpoint"
	"github.com/corral-ml/corral/internal/reports"
	"github.com/corral-ml/corral/internal/units"
)

const (
	// proof is how many checkpoints in a row one rank must give alone to show that a run is no longer sharded.
	proof = 3
	// remembered is how many committed checkpoints another rank may yet add a part to.
	remembered = 100
	// overdue is how long a checkpoint waits for a part before the user is told.
	overdue = 10 * time.Minute
)

// An assembly makes one attempt's checkpoints out of what its ranks give.
//
// No rank waits for another, so whether a part is a whole checkpoint has to be inferred.
// It is whole for as long as only one rank gives any. Once a second does, each needs every rank,
// until the ranks are seen to go on together while one gives several alone.
type assembly struct {
	*run
	team Team

	// origin is what the attempt resumes from. It is found once, so that all ranks get the same.
	origin       *checkpoint.Manifest
	found, ended bool
	// sharded says that a checkpoint needs every rank. Until then, giver is the one rank that has given any, or -1.
	sharded bool
	giver   int
	// shardNames holds the files of each rank's last part of a sharded checkpoint.
	shardNames map[int][]string

	drafts []*draft
	made   int
	// joined holds the number of the last draft that each rank has a part in, and handed what it was last given to load.
	joined map[int]int
	handed map[int]string
	// readers counts the ranks that have been handed each.
	readers map[string]int
	// untold says that no answer has told of the last commit yet.
	untold atomic.Bool
}

func newAssembly(own *run, team Team) *assembly {
	return &assembly{run: own, team: team, giver: -1, shardNames: map[int][]string{}, joined: map[int]int{}, handed: map[int]string{}, readers: map[string]int{}}
}

func (a *assembly) findOrigin(ctx context.Context) (err error) {
	if a.found {
		return nil
	}
	if err = a.claim(ctx, false); err == nil {
		a.origin, err = a.shelf.Resume(ctx)
	}
	if a.found = err == nil; a.found && a.origin != nil {
		a.sharded = a.origin.Sharded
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
	a.hand(rank, latest.Name)
	return &m, err
}

func (a *assembly) hand(rank int, name string) {
	if last, was := a.handed[rank]; was {
		if a.readers[last]--; a.readers[last] == 0 {
			delete(a.readers, last)
		}
	}
	a.handed[rank] = name
	a.readers[name]++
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
	a.hand(rank, "")
	d := a.draftFor(rank, offer)
	if len(d.parts) > 0 {
		if err := a.reopen(ctx, d); err != nil {
			return "", nil, err
		}
	}
	d.parts[rank] = &part{folder: offer.Folder, names: offer.Names, metrics: offer.Metrics}
	a.infer(rank, d)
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

// draftFor returns the first of the rank's next drafts that is likeliest to be the offer's, or else a new one.
func (a *assembly) draftFor(rank int, offer Offer) *draft {
	fresh := newDraft(a.made+1, rank, offer)
	d, best := fresh, 0
	for _, other := range a.drafts {
		if likeness := other.likeness(fresh); likeness > best && other.number > a.joined[rank] {
			d, best = other, likeness
		}
	}
	if d == fresh {
		d.name = a.shelf.NewName()
		a.drafts, a.made = append(a.drafts, d), d.number
	}
	if !d.whole() {
		a.joined[rank] = d.number
	}
	return d
}

// infer learns from a rank's latest part whether the run is sharded.
func (a *assembly) infer(rank int, d *draft) {
	if !d.inferred() && len(d.parts) == 1 {
		return
	}
	if a.sharded = a.sharded || a.giver >= 0 && a.giver != rank || len(d.parts) > 1; len(d.parts) > 1 {
		a.shardNames[d.first], a.shardNames[rank] = d.parts[d.first].names, d.parts[rank].names
	}
	a.giver = rank
	// Each had its time to give a part before the next collective, so they never will.
	last := a.drafts[max(0, len(a.drafts)-proof):]
	for i, d := range last {
		if !d.lone() || d.first != rank || i > 0 && d.clock <= last[i-1].clock {
			return
		}
	}
	if len(last) == proof && a.team.Ranks > 1 {
		a.sharded = false
	}
}

// reopen takes back a draft, and those after it, that passed for whole before a second rank came.
func (a *assembly) reopen(ctx context.Context, from *draft) error {
	for _, d := range slices.Backward(a.drafts) {
		if d.number >= from.number && d.committed && d.lone() && a.team.Ranks > 1 {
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
	if !own.stored {
		a.drafts[i].arrived++
	}
	own.files, own.stored = stored.Files, true
	return a.commitReady(ctx, false)
}

// complete reports whether a draft has all the parts that it will get. Finished says that every rank has.
func (a *assembly) complete(d *draft, finished bool) bool {
	switch {
	case !d.stored():
		return false
	case len(d.parts) == a.team.Ranks || d.whole():
		return true
	case !d.lone():
		return false
	case !a.sharded:
		return d.first == a.giver
	}
	return finished && !a.isShard(d) // at the end, one rank may well give the finished model
}

// isShard reports whether a lone part has the files of an earlier shard, or other ranks' parts wait as it does.
func (a *assembly) isShard(d *draft) bool {
	names := d.parts[d.first].names
	isNew := func(name string) bool {
		return !slices.ContainsFunc(a.origin.Files, func(f checkpoint.File) bool { return f.Name == name })
	}
	return slices.Equal(names, a.shardNames[d.first]) || a.origin != nil && a.origin.Sharded && !slices.ContainsFunc(names, isNew) ||
		slices.ContainsFunc(a.drafts, func(other *draft) bool { return other.waiting() && other.first != d.first })
}

func (a *assembly) commitReady(ctx context.Context, finished bool) error {
	for _, d := range a.drafts {
		if !d.waiting() || !a.complete(d, finished) {
			continue
		}
		m := checkpoint.Manifest{
			Name: d.name, Job: a.job, Attempt: a.team.Attempt, Time: time.Now(), Sharded: len(d.parts) > 1 || a.team.Ranks == 1 && a.sharded,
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
		d.committed, d.counted = true, true
		a.untold.Store(true)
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
		if inUse = slices.Collect(maps.Keys(a.readers)); a.origin != nil {
			inUse = append(inUse, a.origin.Name)
		}
	}
	removed := a.shelf.Prune(ctx, inUse...)
	a.drafts = slices.DeleteFunc(a.drafts, func(d *draft) bool {
		if slices.Contains(removed, d.name) {
			d.committed, d.spoilt = false, true // a late part has nothing to join
		}
		settled := !d.waiting() && d.stored()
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
		a.shelf.Notify(fmt.Sprintf("WARNING: %s is not committed: it has no part from %s at the same step; "+
			"tell report whether it is whole, with sharded=False, or one of every rank's parts, with sharded=True", d.name, units.Ranks(missing)))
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
	waiting := slices.DeleteFunc(slices.Clone(a.drafts), func(d *draft) bool { return !d.waiting() })
	if len(waiting) > 1 || len(waiting) == 1 && (finished || len(a.joined) == 1) { // else a crash says enough
		a.explain(waiting[0])
	}
	for _, d := range waiting {
		// What this fails to do, the next job does.
		if d.counted {
			_ = a.shelf.SetAside(ctx, d.name, "it lacks other ranks' parts")
		} else {
			_ = a.shelf.Store.Remove(ctx, d.name)
		}
	}
}
