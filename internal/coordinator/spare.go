package coordinator

import (
	"fmt"

	"github.com/corral-ml/corral/internal/journal"
	"github.com/corral-ml/corral/internal/pool/protocol"
	"github.com/corral-ml/corral/spec"
)

// Spare reports whether a job goes on without the replica, as a pool does without any node but its first.
func Spare(app spec.App, replica int) bool { return protocol.IsPool(app) && replica != 0 }

// spare reports whether the job has begun, and can go on without r.
func (m *Machine) spare(r *replica) bool {
	return Spare(m.app, r.ID.Replica) && m.replicas[0].attempt >= 0
}

// doWithout records the loss of a spare replica, whose replacement may join later.
func (m *Machine) doWithout(r *replica, failure spec.Failure) {
	if r.phase == lost {
		return
	}
	if r.phase = lost; m.ending == nil {
		m.record(r, spec.Failed)
		m.journal(journal.Event{Kind: journal.Noticed, Text: fmt.Sprintf("%v; the pool goes on without it", &failure)})
	}
	delete(m.starts, scope(r.ID))
}
