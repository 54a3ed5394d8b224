package head

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/internal/text/suggest"
	"github.com/corral-ml/corral/internal/text/units"
)

var strategies = []string{"pack", "spread", "strict_pack", "strict_spread"}

const (
	mostBundles = 16384
	// searchSteps bounds the backtracking, which among like nodes could go on for ever.
	searchSteps = 2000
)

// A reservation is bundles that are placed all at once, or not at all.
type reservation struct {
	bundles  []*bundle
	strategy string
	driver   *client
	ending   *protocol.Fault
}

type bundle struct {
	reservation *reservation
	need        parts
	// node is nil while it has no place.
	node        *Node
	taken, free stock
}

func (r *reservation) String() string {
	return fmt.Sprintf("%s (%s), the first with %s,", units.Count(len(r.bundles), "bundle"), r.strategy, r.bundles[0].need)
}

func (h *Head) reserve(r request) {
	wanted := &reservation{strategy: cmp.Or(r.Text, strategies[0]), driver: r.client.driver}
	var fault *protocol.Fault
	for _, amounts := range r.Bundles {
		need, err := toParts(amounts)
		if wanted.bundles = append(wanted.bundles, &bundle{reservation: wanted, need: need}); err != nil {
			fault = protocol.Faultf(protocol.Invalid, "%v", err)
		}
	}
	switch {
	case fault != nil:
	case !slices.Contains(strategies, wanted.strategy):
		fault = protocol.Faultf(protocol.Invalid, "unknown strategy %q; %s", r.Text, suggest.Hint(r.Text, strategies))
	case len(r.Bundles) == 0 || len(r.Bundles) > mostBundles:
		fault = protocol.Faultf(protocol.Invalid, "a reservation has from 1 to %d bundles, not %d", mostBundles, len(r.Bundles))
	default:
		fault = h.hopeless(wanted)
	}
	if fault != nil {
		r.fail(fault)
	} else if e := h.newEntity(r); e != nil {
		e.reservation = wanted
		r.answer(protocol.Message{})
		h.enqueue(e)
	}
}

func (h *Head) hopeless(r *reservation) *protocol.Fault {
	if h.arrange(r, totalOf) != nil {
		return nil
	}
	return protocol.Faultf(protocol.NoRoom, "a reservation of %s can never fit on %s with %s; ask for less, or start a larger pool",
		r, units.Count(len(h.nodes), "node"), h.survey(totalOf))
}

func (h *Head) await(r request) {
	switch e := h.entities[r.ID]; {
	case e == nil || e.reservation == nil:
		h.get(r)
	case slices.Contains(h.waiting, e):
		e.waiters = append(e.waiters, r)
	default:
		r.fail(e.reservation.ending)
	}
}

var errReleased = protocol.Faultf(protocol.Invalid, "the reservation has been released")

// A spot is where a bundle would go.
type spot struct {
	node  *Node
	taken stock
}

// arrange returns a spot for each bundle within the given stocks, or nil.
func (h *Head) arrange(r *reservation, of func(*Node) stock) []spot {
	stocks, used := map[*Node]stock{}, map[*Node]int{}
	for _, n := range h.nodes {
		stocks[n] = of(n).clone()
	}
	// The largest go first, since they have the fewest choices.
	order := make([]int, len(r.bundles))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := r.bundles[i].need, r.bundles[j].need
		return cmp.Or(cmp.Compare(b[protocol.GPU], a[protocol.GPU]), cmp.Compare(b[protocol.CPU], a[protocol.CPU]), cmp.Compare(b[protocol.Memory], a[protocol.Memory]))
	})
	spots, steps := make([]spot, len(order)), 0
	var fill func(done int, strategy string) bool
	fill = func(done int, strategy string) bool {
		if done == len(order) {
			return true
		}
		for _, n := range candidates(h.nodes, used, strategy, done) {
			taken, fits := stocks[n].offer(r.bundles[order[done]].need)
			if !fits {
				continue
			}
			stocks[n].take(taken)
			used[n]++
			if spots[order[done]] = (spot{n, taken}); fill(done+1, strategy) {
				return true
			}
			stocks[n].give(taken)
			used[n]--
			if steps++; steps > searchSteps && done > 0 {
				break
			}
		}
		return false
	}
	// A preference tries its strict form first.
	for _, strategy := range []string{"strict_" + r.strategy, r.strategy} {
		if steps = 0; slices.Contains(strategies, strategy) && fill(0, strategy) {
			return spots
		}
	}
	return nil
}

// candidates returns the nodes that a strategy allows for the next bundle, best first.
func candidates(nodes []*Node, used map[*Node]int, strategy string, done int) []*Node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool {
		return strategy == "strict_spread" && used[n] > 0 || strategy == "strict_pack" && used[n] < done
	})
	slices.SortStableFunc(nodes, func(a, b *Node) int {
		if strategy == "pack" {
			return cmp.Compare(used[b], used[a])
		}
		return cmp.Compare(used[a], used[b])
	})
	return nodes
}

func (h *Head) placeReservation(e *entity) bool {
	r := e.reservation
	spots := h.arrange(r, freeOf)
	if spots == nil {
		if r.ending = h.hopeless(r); r.ending != nil {
			h.cancel(e)
		}
		return false
	}
	for i, b := range r.bundles {
		b.node, b.taken, b.free = spots[i].node, spots[i].taken, spots[i].taken.clone()
		b.node.free.take(b.taken)
	}
	e.answerWaiters(protocol.Message{})
	return true
}

// cancel ends a reservation, and the actors in it.
func (h *Head) cancel(e *entity) {
	r := e.reservation
	r.ending = cmp.Or(r.ending, errReleased)
	h.waiting = slices.DeleteFunc(h.waiting, func(other *entity) bool { return other == e })
	e.answerWaiters(protocol.Message{Fault: r.ending})
	for _, a := range h.actors {
		if a.bundle != nil && a.bundle.reservation == r {
			h.end(a, protocol.Death(protocol.Killed, "ended with its reservation"), true)
		}
	}
	h.vacate(r)
}

// vacate returns an ended reservation's resources, once no process uses them.
func (h *Head) vacate(r *reservation) {
	if r.ending == nil {
		return
	}
	for _, a := range h.actors {
		if a.bundle != nil && a.bundle.reservation == r {
			return
		}
	}
	for _, b := range r.bundles {
		if b.node != nil {
			b.node.free.give(b.taken)
			b.node = nil
		}
	}
	h.after(0, h.place) // this may be within place
}
