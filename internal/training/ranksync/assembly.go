package ranksync

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/checkpoint"
	"github.com/corral-ml/corral/internal/training/reports"
)

// overdue is how long a checkpoint waits for other ranks before the user is told.
const overdue = 10 * time.Minute

// An assembly makes one attempt's checkpoints out of what its ranks give. Its ledger decides, and it
// carries that out in the storage.
type assembly struct {
	*run
	ledger *ledger
	survey *survey

	// origin is what the attempt resumes from. It is found once, so that all ranks get the same.
	origin *checkpoint.Manifest
	found  bool

	// handed holds what each rank that has given a part was last given to load, and readers counts those.
	handed  map[int]string
	readers map[string]int
	// explained is the draft that the user was last warned of.
	explained *draft
	// active says that there are drafts. It spares meetings the lock until then.
	active atomic.Bool
	// untold says that no answer has told of the last commit yet.
	untold atomic.Bool
}

func newAssembly(own *run, team Group) *assembly {
	return &assembly{
		run: own, ledger: newLedger(team), survey: newSurvey(team.Replicas),
		handed: map[int]string{}, readers: map[string]int{},
	}
}

func (a *assembly) findOrigin(ctx context.Context) (err error) {
	if a.found {
		return nil
	}
	if err = a.claim(ctx, false); err == nil {
		a.origin, err = a.shelf.Resume(ctx)
	}
	if err != nil {
		return err
	}
	a.found, a.ledger.keep = true, a.shelf.Policy.Keep
	if a.origin != nil {
		a.ledger.inherit(*a.origin)
	}
	return nil
}

// checkpointFor returns what the attempt began with or, to a rank that has given one since, the latest.
func (a *assembly) checkpointFor(ctx context.Context, rank int) (*checkpoint.Manifest, error) {
	a.mu.Lock()
	_, gave := a.handed[rank]
	stale := gave && a.ledger.curious()
	a.mu.Unlock()
	if stale {
		a.survey.refresh(ctx)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.findOrigin(ctx); err != nil {
		return nil, err
	}
	latest := a.shelf.Latest()
	if !gave || latest == nil {
		a.announceOrigin()
		return a.origin, nil
	}
	m, err := checkpoint.ReadManifest(ctx, a.shelf.Store, latest.Name)
	a.hand(rank, latest.Name)
	return &m, err
}

func (a *assembly) announceOrigin() {
	if name := a.shelf.Undecided(); name != "" && !a.active.Load() {
		a.notify("warning: not resuming from %s, which may lack a part; if it is whole, %s",
			a.shelf.Store.Locate(name), checkpoint.Adoption(name))
	}
	if a.origin == nil {
		return
	}
	a.shelf.Notify("resuming from " + a.shelf.Store.Locate(a.origin.Name))
	if ranks := a.ledger.team.Ranks; len(a.origin.Variants) > 0 && a.origin.Ranks != ranks {
		a.notify("WARNING: %d ranks gave different files called %s, and there are now %d; "+
			"each gets back what its rank gave, or else the lowest rank's, and all are in %s", a.origin.Ranks,
			a.origin.Variants[0].Name, ranks, a.shelf.Store.Locate(checkpoint.RanksFolder(a.origin.Name)))
	}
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

// offer returns where a rank is to store its files. There are none to store for a draft that has failed.
func (a *assembly) offer(ctx context.Context, rank int, offer Offer) (name string, _ []checkpoint.Copy, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ledger.ended {
		return "", nil, errOver
	}
	if !offer.Refused {
		if err = a.claim(ctx, true); err == nil {
			err = a.findOrigin(ctx)
		}
		offer.Refused = err != nil
	}
	a.active.Store(true)
	d, p := a.ledger.offer(rank, offer)
	if offer.Refused {
		a.catchUp(ctx)
		return "", nil, err
	}
	a.hand(rank, "")
	if d.name == "" {
		d.name, d.began = a.shelf.NewName(), time.Now()
	}
	// What seemed whole without this part must stop counting before the part's files arrive.
	if err := a.reconcile(ctx, d); err != nil {
		d.finish(p, false)
		return "", nil, err
	}
	if p == d.first && a.ledger.curious() {
		a.survey.hurry()
	}
	if d.broken || d.shed {
		return d.name, nil, nil
	}
	return d.name, d.assign(p), nil
}

// stored takes a rank's word on its part, and returns the files that it has yet to store in its own folder.
func (a *assembly) stored(ctx context.Context, rank int, stored Stored) ([]checkpoint.Copy, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	d, p := a.ledger.find(rank, stored.Name)
	if d == nil || a.ledger.ended {
		return nil, errOver
	}
	if len(stored.Files) > 0 && !d.broken && !d.shed {
		if own := d.take(p, stored.Files); own != nil {
			return own, nil
		}
	}
	d.finish(p, !stored.Failed)
	err := a.reconcile(ctx, d)
	if err != nil { // as on a full disk, which its files must not keep full
		d.broken, d.learnt = true, false
		a.catchUp(ctx)
	}
	return nil, err
}

// advance takes news of ranks, of which the first is given.
func (a *assembly) advance(ctx context.Context, first int, news []Progress, finished bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, progress := range news {
		a.ledger.advance(first+i, progress)
	}
	if finished {
		a.ledger.finished.add(first)
	}
	if !a.ledger.ended {
		a.catchUp(ctx)
	}
}

// reconcile makes the storage say what the ledger has ruled. It returns a failure that concerns the draft that is
// given, and tells the user of any other, which the next call tries again.
func (a *assembly) reconcile(ctx context.Context, own *draft) (ownErr error) {
	if a.claimed == "" || len(a.ledger.drafts) == 0 && !a.ledger.ended {
		return nil
	}
	// One ruling can lead to another, as when a draft teaches what an older one lacks.
	for changed := true; changed; {
		changed = false
		failed := false
		for _, r := range a.ledger.review() {
			switch err := a.apply(ctx, r); {
			case err == nil:
				r.standing, changed = r.want, true
			case r.draft == own:
				ownErr, failed = err, true
			default:
				a.notify("WARNING: a checkpoint could not be recorded: %v", err)
				failed = true
			}
		}
		if failed {
			return ownErr // nothing is pruned on the strength of a record that may be wrong
		}
	}
	a.prune(ctx)
	a.warn()
	a.ledger.forget()
	a.survey.want(a.ledger.curious())
	return nil
}

// catchUp is reconcile for no draft in particular.
func (a *assembly) catchUp(ctx context.Context) { _ = a.reconcile(ctx, nil) }

func (a *assembly) apply(ctx context.Context, r ruling) error {
	if r.name == "" {
		return nil
	}
	if r.want.state == discarded {
		if r.broken && r.count > 1 && r.standing.state != discarded {
			a.notify("warning: %s is dropped, since a rank failed to give its part", r.name)
		}
		return a.shelf.Discard(ctx, r.name)
	}
	if r.want.state == committed {
		if err := a.move(ctx, r.arrange()); err != nil {
			r.doubt = "its files could not be put in place"
			return err
		}
	}
	m, team := r.manifest(), a.ledger.team
	m.Job, m.Attempt, m.Time, m.Ranks = a.job, team.Attempt, time.Now(), team.Ranks
	// A group that has shrunk to one rank may grow again.
	m.Sharded = r.count > 1 || team.Ranks == 1 && a.ledger.origin.parts > 0
	if m.Sharded {
		m.Extras = a.ledger.extras
	}
	m.Unconfirmed, m.Extra = r.want.unconfirmed, r.want.extra
	if r.want.state == undecided {
		return a.shelf.Hold(ctx, m)
	}
	if err := a.shelf.Commit(ctx, m); err != nil {
		return err
	}
	if r.standing.state != committed {
		a.untold.Store(true)
		a.remark(r, m)
	}
	return nil
}

func (a *assembly) move(ctx context.Context, moves []move) (err error) {
	for _, m := range moves {
		if m.to == "" {
			err = a.shelf.Store.Remove(ctx, m.from)
		} else {
			err = a.shelf.Store.Move(ctx, m.from, m.to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remark tells the user what is unusual about a new checkpoint.
func (a *assembly) remark(r ruling, m checkpoint.Manifest) {
	metric := a.shelf.Policy.Metric
	if _, found := reports.Number(m.Metrics, metric); !found && metric != "" {
		a.notify("warning: a checkpoint came without a number called %q, so it cannot be the best", metric)
	}
	if len(m.Variants) > 0 {
		a.notify("ranks gave different files called %s: each gets its own back, and a "+
			"checkpoint's folder has the lowest rank's, with the rest beside it", m.Variants[0].Name)
	}
	switch {
	case m.Extra:
		a.shelf.Notify("a checkpoint from fewer ranks than the run's sharded ones is kept, but not resumed from; " +
			"report it with sharded=False if it has all that the script needs")
	case a.ledger.origin.lapsed && a.ledger.isShort(r.draft):
		a.shelf.Notify("fewer ranks give checkpoints than before, so the last sharded one is kept as well")
	}
}

func (a *assembly) prune(ctx context.Context) {
	var inUse []string
	if !a.ledger.ended {
		if inUse = slices.Collect(maps.Keys(a.readers)); a.origin != nil {
			inUse = append(inUse, a.origin.Name)
		}
		for _, d := range a.ledger.drafts {
			if d.storing > 0 {
				inUse = append(inUse, d.name)
			}
		}
	}
	removed := a.shelf.Prune(ctx, inUse...)
	for _, d := range a.ledger.drafts {
		if removed != nil && slices.Contains(removed, d.name) {
			d.shed, d.standing = true, standing{state: discarded, parts: len(d.parts)}
		}
	}
}

// warn explains the newest draft that is not committed and has no later one that is: at the end of the attempt,
// and once before if it is clear by then that waiting will not help.
func (a *assembly) warn() {
	l := a.ledger
	var newest, oldest *draft
	for _, d := range slices.Backward(l.drafts) {
		if d.standing.state == committed && !d.standing.extra {
			break
		}
		stuck := d.standing.state == undecided && (l.ended || d.doubt != "" || d.passed == l.team.Ranks && !l.isShort(d))
		if d.standing.state <= undecided && d.storing == 0 && d.name != "" {
			oldest = d
		}
		if stuck && newest == nil {
			newest = d
		}
	}
	if newest == nil && oldest != nil && time.Since(oldest.began) > overdue {
		newest = oldest
	}
	if newest == nil || newest == a.explained || a.explained != nil && !l.ended {
		return
	}
	a.explained = newest
	a.notify("WARNING: %s is kept, but is not committed: %s", newest.name, a.reason(newest))
}

func (a *assembly) reason(d *draft) string {
	var missing []int
	for rank := range a.ledger.team.Ranks {
		if !d.ranks.has(rank) {
			missing = append(missing, rank)
		}
	}
	switch {
	case d.doubt != "":
		return d.doubt
	case d.broken || d.storing > 0:
		return "a rank failed to give its part"
	case missing == nil:
		return "its ranks may have had more to give; pass sharded=True to report if they have not"
	case d.sharded:
		return fmt.Sprintf("it has no part from %s at the same step", units.Ranks(missing))
	}
	return fmt.Sprintf("it has no part from %s at the same step, and may need one; "+
		"pass sharded=False to report if one rank's checkpoint is whole", units.Ranks(missing))
}

func (a *assembly) notify(format string, values ...any) {
	a.shelf.Notify(fmt.Sprintf(format, values...))
}

// settle makes the last rulings, once.
func (a *assembly) settle() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ledger.ended {
		a.ledger.ended = true
		a.catchUp(context.Background())
	}
}
