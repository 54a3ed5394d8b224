package search

import "slices"

// A notifier holds a controller's listeners and the events that wait for them. The controller's lock guards it.
type notifier struct {
	listeners []*Listener
	// notifications includes the one being delivered. A goroutine works through them while there are any.
	notifications []notification
	// notifyCount counts all notifications so far. unreported holds the models whose endings are still queued.
	notifyCount int
	unreported  map[int]bool
}

type notification struct {
	event
	model Model
}

func (c *controller) Listen(listener Listener) (remove func()) {
	c.update(func() { c.listeners = append(slices.Clip(c.listeners), &listener) })
	return func() {
		c.update(func() {
			isThis := func(other *Listener) bool { return other == &listener }
			c.listeners = slices.DeleteFunc(slices.Clone(c.listeners), isThis)
		})
	}
}

func (c *controller) notify(e event) {
	if len(c.listeners) == 0 || e.ID == nil || e.Placed {
		return
	}
	c.notifyCount++
	c.notifications = append(c.notifications, notification{e, c.model(*e.ID)})
	if e.isEnding() {
		c.unreported[*e.ID] = true
	}
	if len(c.notifications) == 1 {
		go c.deliver()
	}
}

func (e event) isEnding() bool { return e.State != "" && e.State.Ended() }

func (c *controller) reported(id int) bool { return c.models[id].State.Ended() && !c.unreported[id] }

func (c *controller) deliver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.notifications) > 0 {
		n, listeners := c.notifications[0], c.listeners
		c.mu.Unlock()
		for _, listener := range listeners {
			n.deliver(listener)
		}
		c.mu.Lock()
		c.notifications = c.notifications[1:]
		if n.isEnding() {
			delete(c.unreported, n.model.ID)
		}
		c.wake()
	}
}

func (n notification) deliver(listener *Listener) {
	call := func(due bool, callback func(Model)) {
		if due && callback != nil {
			callback(n.model)
		}
	}
	call(n.Params != "", listener.Submitted)
	call(n.State == Running, listener.Started)
	if n.Value != nil && listener.Intermediate != nil {
		listener.Intermediate(n.model, n.model.Curve[len(n.model.Curve)-1])
	}
	call(n.State == Trained, listener.Final)
	call(n.isEnding(), listener.Ended)
}
