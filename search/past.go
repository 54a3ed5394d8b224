package search

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"time"
)

// A past is what a search's events add up to, whether they are happening or being read back.
type past struct {
	models []*Model
	// endings lists the ids of models as they end, also of those that have since been queued again. Revivals counts those.
	endings  []int
	revivals int
	counts   map[State]int
	// spent counts the models that use the budget.
	spent int
	clock time.Duration

	state   ExperimentState
	message string
	// jobs are the latest run's.
	jobs []string
	pool string

	// firsts holds the first id that had each params, and equals all that have them, under that id, if they are several.
	firsts map[Params]int
	equals map[int][]*Model

	revisions []revision
	// outdated counts the models that are.
	outdated int
}

func (p *past) apply(e event) error {
	p.clock = max(p.clock, e.At)
	if e.ID == nil {
		if e.Search != "" {
			p.state, p.message = e.Search, e.Message
		}
		if e.Search == ExperimentRunning {
			p.jobs = nil
		} else if e.Job != "" {
			p.jobs = append(p.jobs, e.Job)
		}
		if p.pool = cmp.Or(e.Pool, p.pool); e.Objective != nil {
			p.revise(*e.Objective)
		}
		return nil
	}
	if p.counts == nil {
		p.counts, p.firsts, p.equals = map[State]int{}, map[Params]int{}, map[int][]*Model{}
	}
	if *e.ID == len(p.models) && e.Params != "" {
		p.models = append(p.models, &Model{ID: *e.ID, State: Queued, Params: e.Params})
		p.count(p.models[*e.ID], 1)
		p.group(p.models[*e.ID])
	} else if *e.ID < 0 || *e.ID >= len(p.models) || e.State == Trained && len(e.Scores) == 0 {
		return errors.New("it does not follow from the lines before")
	}
	switch m := p.models[*e.ID]; {
	case e.State != "":
		p.change(m, e)
	case e.Placed:
		m.Started, m.Job, m.Note = e.At, e.Job, e.Note
	case e.Network != "" || e.Mutations != nil:
		m.Network, m.Mutations = e.Network, e.Mutations
	case e.Value != nil:
		value, err := strconv.ParseFloat(string(e.Value), 64)
		if err != nil {
			value = math.NaN()
		}
		m.Curve, m.details = append(m.Curve, value), append(m.details[:len(m.Curve)], e.detail)
	}
	return nil
}

func (p *past) change(m *Model, e event) {
	if m.State.Ended() || p.isOld(m) {
		p.revivals++
	}
	if m.Outdated {
		p.outdated--
	}
	if m.State != Running || !e.State.Ended() {
		m.revision = p.revision().Number
	}
	p.count(m, -1)
	m.State, m.Scores, m.Metrics, m.Cause, m.Twin = e.State, e.Scores, e.Metrics, e.Cause, e.Twin
	p.count(m, 1)
	p.date(m)
	switch e.State {
	case Running:
		m.Seed = e.Seed
		m.Started, m.Ended, m.Curve, m.Job, m.Attempts = e.At, 0, nil, "", m.Attempts+1
	case Queued:
		m.Started, m.Ended, m.Curve = 0, 0, nil
	default:
		if m.Ended, m.ending, p.endings = e.At, len(p.endings), append(p.endings, m.ID); m.Attempts == 0 {
			m.Started = e.At
		}
	}
}

func (p *past) count(m *Model, change int) {
	if p.counts[m.State] += change; m.costs() {
		p.spent += change
	}
}

// ended yields the models that stand ended, in the order in which they did, from that place among the endings.
func (p *past) ended(from int) iter.Seq[*Model] {
	return func(yield func(*Model) bool) {
		for place := from; place < len(p.endings); place++ {
			if m := p.models[p.endings[place]]; m.State.Ended() && m.ending == place && !yield(m) {
				return
			}
		}
	}
}

func (p *past) snapshot() []Model {
	models := make([]Model, len(p.models))
	for i := range models {
		models[i] = p.model(i)
	}
	return models
}

func (p *past) model(id int) Model {
	m := *p.models[id]
	m.Scores, m.Curve, m.ending = append([]float64(nil), m.Scores...), append([]float64(nil), m.Curve...), 0
	m.details = nil
	return m
}

func (p *past) known(ids []int) error {
	if place := slices.IndexFunc(ids, func(id int) bool { return id < 0 || id >= len(p.models) }); place >= 0 {
		return noSuchTrial(ids[place], len(p.models))
	}
	return nil
}

func noSuchTrial(id, count int) error {
	return refused(fmt.Errorf("there is no trial %d; the ids count from 0, and %d have been submitted", id, count))
}
