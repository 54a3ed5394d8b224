package coordinator

import (
	"slices"
	"time"

	"github.com/corral-ml/corral/internal/job/stacks"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

// dumpLimit is how long agents have to collect the stacks of their ranks.
const dumpLimit = 20 * time.Second

// A pendingDump collects stacks from agents: for a client, for a hang, or for a rank that is stuck.
type pendingDump struct {
	id      int
	until   time.Time
	awaited map[*replica]bool
	samples []spec.Stack
	// hung is one of the replicas that went silent, and attempt the attempt in which they did.
	hung    *replica
	attempt int
	// stuck is the exception that fails the attempt if all ranks turn out to wait for each other.
	stuck *cause.Evidence
}

// DumpStacks asks for the stacks of every running rank. They come in later Actions, under the returned ID.
func (m *Machine) DumpStacks(now time.Time, allThreads bool) (id int, actions Actions) {
	m.now = now
	running := slices.DeleteFunc(slices.Clone(m.replicas), func(r *replica) bool { return !r.hasRanks })
	id = m.requestDump(running, allThreads).id
	return id, m.Tick(now)
}

func (m *Machine) requestDump(replicas []*replica, allThreads bool) *pendingDump {
	m.lastDumpID++
	d := &pendingDump{id: m.lastDumpID, until: m.now.Add(dumpLimit), awaited: map[*replica]bool{}}
	for _, r := range replicas {
		d.awaited[r], d.attempt = true, r.attempt
		m.order(r, Order{Dump: &StackDump{ID: d.id, AllThreads: allThreads}})
	}
	m.dumps = append(m.dumps, d)
	return d
}

func (m *Machine) onDump(r *replica, answer StackDump) {
	for _, d := range m.dumps {
		if d.id == answer.ID && d.awaited[r] {
			delete(d.awaited, r)
			d.samples = append(d.samples, answer.Stacks...)
		}
	}
}

func (m *Machine) finishDumps() {
	m.dumps = slices.DeleteFunc(m.dumps, func(d *pendingDump) bool {
		for r := range d.awaited {
			if r.phase != lost && m.now.Before(d.until) {
				return false
			}
		}
		for r := range d.awaited {
			for localRank := range r.role.ProcessesPerReplica() {
				d.samples = append(d.samples, spec.Stack{
					Role: r.ID.Role, Ranks: []int{r.firstRank + localRank}, Hosts: []string{r.Hostname},
					Note: stacks.Silent,
				})
			}
		}
		switch groups := stacks.Group(d.samples); {
		case d.hung != nil:
			m.declareHang(d, groups)
		case d.stuck != nil:
			m.checkDeadlock(d, groups)
		default:
			m.actions.Dumps = append(m.actions.Dumps, StackDump{ID: d.id, Stacks: groups})
		}
		return true
	})
}
