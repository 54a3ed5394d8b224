package search

import (
	"context"
)

// These methods make the controller an Engine, which documents them.

func (c *controller) Submit(values ...any) (ids []int, err error) {
	all := make([]Params, len(values))
	for i, value := range values {
		all[i], err = paramsOf(value)
		if err != nil {
			return nil, err
		}
	}
	c.update(func() {
		for i := 0; i < len(all) && c.halted == nil; i++ {
			ids = append(ids, c.submit(all[i]))
		}
		err = c.halted
	})
	return ids, err
}

func (c *controller) Models() []Model { return withLock(c, c.snapshot) }

func (c *controller) Wait(ctx context.Context, ids ...int) (models []Model, err error) {
	if err := withLock(c, func() error { return c.known(ids) }); err != nil {
		return nil, err
	}
	err = c.await(ctx, func() bool {
		if len(ids) == 0 {
			if c.counts[Queued]+c.counts[Running] > 0 || len(c.unreported) > 0 {
				return false
			}
			models = c.snapshot()
		}
		for len(models) < len(ids) && c.reported(ids[len(models)]) {
			models = append(models, c.model(ids[len(models)]))
		}
		return len(models) >= len(ids)
	})
	if err != nil {
		return nil, err
	}
	return models, nil
}

func (c *controller) Available() int {
	room := withLock(c, c.room)
	if room == 0 {
		c.advanceUntilFree()
	}
	return room
}

func (c *controller) WaitForRoom(ctx context.Context) error {
	return c.await(ctx, func() bool { return c.halted == nil && (c.room() > 0 || c.exhausted()) })
}

func (c *controller) BudgetExhausted() bool { return withLock(c, c.exhausted) }

func (c *controller) Stopped(id int) bool {
	ended := withLock(c, func() bool { return c.known([]int{id}) == nil && c.models[id].State.Ended() })
	if !ended {
		c.advanceUntilFree()
	}
	return ended
}

func (c *controller) Cancel(ids ...int) (err error) {
	c.update(func() {
		if err = c.known(ids); err == nil && c.halted == nil {
			for _, id := range ids {
				c.stop(id, cancelled)
			}
		}
	})
	return err
}

func (c *controller) Close() error {
	c.closing.Do(func() {
		var opened bool
		c.update(func() {
			c.halt(ErrClosed)
			c.cancelBudget()
			c.listeners = nil
			opened = c.opened
		})
		if opened {
			c.executor.close()
		}
	})
	return nil
}
