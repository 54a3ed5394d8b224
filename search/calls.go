package search

import (
	"context"
)

// This file is the ledger as an Engine.

func (l *ledger) Submit(values ...any) (ids []int, err error) {
	all := make([]Params, len(values))
	for i, value := range values {
		if all[i], err = paramsOf(value); err != nil {
			return nil, err
		}
	}
	l.update(func() {
		for i := 0; i < len(all) && l.halted == nil; i++ {
			ids = append(ids, l.submit(all[i]))
		}
		err = l.halted
	})
	return ids, err
}

func (l *ledger) Models() []Model { return look(l, l.snapshot) }

func (l *ledger) Wait(ctx context.Context, ids ...int) (models []Model, err error) {
	if err := look(l, func() error { return l.known(ids) }); err != nil {
		return nil, err
	}
	err = l.await(ctx, func() bool {
		if len(ids) == 0 {
			if l.counts[Queued]+l.counts[Running] > 0 || len(l.untold) > 0 {
				return false
			}
			models = l.snapshot()
		}
		for len(models) < len(ids) && l.told(ids[len(models)]) {
			models = append(models, l.model(ids[len(models)]))
		}
		return len(models) >= len(ids)
	})
	if err != nil {
		return nil, err
	}
	return models, nil
}

func (l *ledger) Available() int {
	room := look(l, l.room)
	if room == 0 {
		l.nudge()
	}
	return room
}

func (l *ledger) WaitForRoom(ctx context.Context) error {
	return l.await(ctx, func() bool { return l.halted == nil && (l.room() > 0 || l.exhausted()) })
}

func (l *ledger) BudgetExhausted() bool { return look(l, l.exhausted) }

func (l *ledger) Stopped(id int) bool {
	ended := look(l, func() bool { return l.known([]int{id}) == nil && l.models[id].State.Ended() })
	if !ended {
		l.nudge()
	}
	return ended
}

func (l *ledger) Cancel(ids ...int) (err error) {
	l.update(func() {
		if err = l.known(ids); err == nil && l.halted == nil {
			for _, id := range ids {
				l.stop(id, cancelled)
			}
		}
	})
	return err
}

func (l *ledger) Close() error {
	l.closing.Do(func() {
		var opened bool
		l.update(func() {
			l.halt(ErrClosed)
			l.cancelBudget()
			l.listeners = nil
			opened = l.opened
		})
		if opened {
			l.backEnd.close()
		}
	})
	return nil
}
