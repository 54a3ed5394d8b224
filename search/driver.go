package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral-ml/corral/internal/search/space"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/runner"
)

// A driver runs one experiment, whose folder it has locked.
type driver struct {
	folder folder
	lock   *os.File
	record record
	isNew  bool
	setup  *setup
	// space is nil for a custom strategy that has none.
	space *space.Space

	ledger *ledger
	// sealed, under the ledger's lock, says that the search has no more to do and takes no request.
	sealed bool
}

// launch carries out a request, and then runs the search, or leaves it to another process. It releases the lock.
func (d *driver) launch(ctx context.Context, first request, detach bool) (*Experiment, error) {
	defer d.lock.Close()
	p, reader, err := d.folder.read()
	if err != nil {
		return nil, err
	}
	file, err := reader.Continue()
	if err != nil {
		return nil, err
	}
	keeper := newKeeper(file)
	l := newLedger(d.setup, d.record.Name, runName(d.record.Name, d.record.Created), p, newStatus(d.record.Output))
	d.ledger, l.store, l.paced = l, keeper.keep, d.record.Custom == nil
	l.seed, l.repeat, l.log = *d.record.Seed, d.record.Repeat, d.logger()
	if p.state != ExperimentDone {
		cancelAll(ctx, p)
	}
	if first.given {
		first.Add = slices.DeleteFunc(first.Add, func(params Params) bool {
			return !d.isNew && slices.ContainsFunc(p.models, func(m *Model) bool { return m.Params == params && !m.Outdated })
		})
	}
	d.amend(first)
	if detach {
		if err := cmp.Or(l.halted, keeper.close(), d.detach()); err != nil {
			return nil, err
		}
		p.state, p.message = ExperimentRunning, ""
		return newExperiment(d.record, p), nil
	}

	err = d.run(ctx)
	l.update(func() { l.store = nil })
	err = errors.Join(err, keeper.close())
	if d.stillborn() {
		if len(p.jobs) == 0 { // it has not got as far as a scheduler
			err = refused(err)
		}
		return nil, errors.Join(err, os.RemoveAll(string(d.folder)))
	}
	// The lock goes before the trials do, so that the search can be resumed at once. Whoever does that ends them first.
	_ = d.lock.Close()
	_ = l.Close() // it never fails
	return look(l, func() *Experiment { return newExperiment(d.record, p) }), err
}

// stillborn reports whether a new search has failed before any trial could run, and so is not worth keeping.
func (d *driver) stillborn() bool {
	return look(d.ledger, func() bool { return d.isNew && !d.ledger.opened && d.ledger.state == ExperimentFailed })
}

// cancelAll ends what the last run may have left on a cluster.
func cancelAll(ctx context.Context, p *past) {
	r, err := runner.New()
	if err != nil {
		return
	}
	over := map[string]bool{}
	for m := range p.ended(0) {
		over[m.Job] = m.State != Stopped
	}
	var cancelling errgroup.Group
	cancelling.SetLimit(8)
	for _, job := range slices.DeleteFunc(slices.Clone(p.jobs), func(job string) bool { return over[job] }) {
		if handle, err := r.Resolve(ctx, job); err == nil {
			cancelling.Go(func() error { _, err := r.Kill(ctx, handle); return err })
		}
	}
	_ = cancelling.Wait() // one that cannot be reached ends by itself, or shows in corral list
}

// run returns once the search has ended and the journal says how.
func (d *driver) run(ctx context.Context) error {
	l := d.ledger
	ctx, stop := context.WithCancelCause(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { d.serveRequests(ctx, stop) })
	l.update(func() {
		l.record(event{Search: ExperimentRunning})
		for _, id := range l.queue {
			if l.models[id].State == Running {
				l.record(event{ID: &id, State: Queued})
			}
		}
	})
	progress := d.showProgress()
	message, err := d.steer(ctx)
	state := ExperimentDone
	switch {
	case err != nil && ctx.Err() != nil:
		if state, message, err = ExperimentInterrupted, "", context.Cause(ctx); errors.Is(err, errStopRequested) {
			message, err = err.Error(), nil
		}
	case err != nil:
		state, message = ExperimentFailed, err.Error()
	}
	stop(nil)
	serving.Wait()
	l.update(func() {
		l.halt(ErrClosed)
		l.record(event{Search: state, Message: message})
	})
	if progress.finish(); state == ExperimentInterrupted && !d.record.Bound {
		l.status.Say("corral search resume " + l.name + " goes on with it")
	}
	return err
}

// steer runs the strategy until the search is done, and says why it is.
func (d *driver) steer(ctx context.Context) (string, error) {
	l := d.ledger
	defer context.AfterFunc(ctx, func() { l.update(func() { l.halt(context.Cause(ctx)) }) })()
	pilot := &pilot{driver: d, firstOwn: len(l.models), inherited: slices.Clone(l.queue)}
	// Nothing is started, or waited for in a cluster's queue, for a search that has nothing to do.
	if !look(l, func() bool { d.sealed = l.idle() && l.exhausted() || l.timeIsUp(); return d.sealed }) {
		if err := pilot.checkConstraints(ctx); err != nil {
			return "", err
		} else if err := l.open(ctx); err != nil {
			return "", err
		}
		fly := pilot.propose
		if d.record.Custom != nil {
			fly = pilot.leaveTo
		}
		if err := fly(ctx); err != nil {
			return "", err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.halted != nil:
		return "", l.halted
	case l.counts[Trained] == 0 && l.counts[Failed] > 0 && l.counts[Stopped] == 0:
		return "", l.allFailed("every trial failed")
	case l.timeIsUp():
		return fmt.Sprintf("its budget of %s is used up", units.FormatDuration(time.Duration(l.MaxDuration))), nil
	case l.exhausted():
		return fmt.Sprintf("its budget of %s is used up", units.Count(l.MaxTrials, "trial")), nil
	case d.record.Custom != nil:
		return "its strategy has finished", nil
	}
	return pilot.usedUp.Error(), nil
}
