package coordinator

import (
	"github.com/corral-ml/corral/internal/workload"
	"github.com/corral-ml/corral/spec"
)

// Expendable reports whether a job goes on without the replica, as a pool or an elastic group does without any but its first.
func Expendable(app spec.App, replica int) bool {
	return workload.Of(app).SurvivesLosses && replica != HostReplica
}

// spare reports whether the job can go on without r now. A pool begins only with all its nodes.
func (m *Machine) spare(r *replica) bool {
	return Expendable(m.app, r.ID.Replica) && (m.elastic != nil || m.host().attempt >= 0)
}

// release lets a spare replica go that has been told to leave. A group's member first has its grace period.
func (m *Machine) release(r *replica, failure spec.Failure) {
	if m.elastic != nil && r.underWay {
		r.leaving = true
		m.shrink(r, failure, failure.Signal)
		return
	}
	m.order(r, Order{Stop: true})
	m.order(r, Order{Exit: true})
	m.doWithout(r, failure)
}

// doWithout records the loss of a spare replica, whose replacement may join later.
func (m *Machine) doWithout(r *replica, failure spec.Failure) {
	if r.phase == lost {
		return
	}
	if r.phase, r.underWay = lost, false; m.ending == nil && !r.finished {
		m.record(r, spec.Failed)
	}
	if m.elastic != nil {
		if !r.aside {
			if r.briefStays++; m.now.Sub(r.started) > steadyAfter {
				r.briefStays = 0
			}
		}
		m.shrink(r, failure, "")
		r.aside, r.leaving = true, false
		return
	}
	if m.ending == nil {
		m.announce("%v; the pool goes on without it", &failure)
	}
	delete(m.starts, scope(r.ID))
}
