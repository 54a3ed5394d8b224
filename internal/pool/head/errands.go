package head

import (
	"fmt"

	"github.com/corral-ml/corral/internal/pool/protocol"
)

// errand words what an actor must finish that no caller waits for, or returns "". While its driver is there, that keeps it alive.
func (h *Head) errand(a *actor) string {
	switch {
	case a.life == nil || a.ending != nil || h.clients[a.driver.id] == nil:
		return ""
	case a.life.errand != "":
		return fmt.Sprintf("the call of %s that %s made", a.life.errand, a)
	case !a.alive && a.restarts == 0:
		return fmt.Sprintf("the constructor of %s", a)
	}
	return ""
}

func (h *Head) busy(r request) {
	r.client.errand = r.Text
	if r.answer(protocol.Message{}); r.client.actor != nil {
		h.rest(r.client.actor)
	}
}

// rest does what an actor's errand has put off, if that is over.
func (h *Head) rest(a *actor) {
	if h.errand(a) != "" {
		return
	}
	if len(a.holders) == 0 {
		h.free(a.entity)
	}
	if len(h.waiting) > 0 && a.overlooked {
		a.overlooked = false
		h.collectCycles()
	}
	h.answerSettlers(a.driver)
}

func (h *Head) settle(r request) {
	if driver := r.client.driver; r.Flag {
		r.answer(protocol.Message{Text: h.anyErrand(driver)})
	} else {
		driver.settlers = append(driver.settlers, r)
		h.answerSettlers(driver)
	}
}

func (h *Head) anyErrand(driver *client) string {
	for _, a := range h.actors {
		if errand := h.errand(a); errand != "" && a.driver == driver {
			return errand
		}
	}
	return ""
}

func (h *Head) answerSettlers(driver *client) {
	if len(driver.settlers) == 0 || h.anyErrand(driver) != "" {
		return
	}
	for _, r := range driver.settlers {
		r.answer(protocol.Message{})
	}
	driver.settlers = nil
}
