package monitor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/search/graph"
)

// A Trial is a row of a search's table.
type Trial struct {
	ID     int          `json:"id"`
	State  search.State `json:"state"`
	Params []Param      `json:"params"`
	Scores []float64    `json:"scores"`
	// Rank is the rank of its configuration, from 1, or 0 if it is not ranked. Repeats is set if other trials have the
	// same params.
	Rank    int             `json:"rank"`
	Repeats *search.Repeats `json:"repeats,omitempty"`
	// Outdated says that an earlier version of the objective ran it.
	Outdated bool `json:"outdated,omitempty"`
	// Latest is the last intermediate result, for a trial that has no score.
	Latest string `json:"latest,omitempty"`
	// Duration is in seconds. Note says why a trial was not trained, and completes the sentence "It ...".
	Duration float64 `json:"duration"`
	Note     string  `json:"note,omitempty"`
}

// Merit returns the scores that it is judged by.
func (t Trial) Merit() []float64 {
	if t.Repeats != nil {
		return t.Repeats.Mean
	}
	return t.Scores
}

// A Param has its value as text, and also as a Number if it is one. A nested one is named as in "optimiser/lr".
type Param struct {
	Name   string   `json:"name"`
	Value  string   `json:"value"`
	Number *float64 `json:"number,omitempty"`
}

// eachParam visits a trial's params. The option that a nested choice took is listed under that choice's name.
func eachParam(m *search.Model, visit func(name string, value gjson.Result)) {
	reports.Walk(gjson.Parse(string(m.Params)), func(name string, value gjson.Result) {
		visit(strings.TrimSuffix(name, "/_name"), value)
	})
}

func (e *experiment) duration(m *search.Model) float64 {
	if m.State == search.Running {
		return max(e.Elapsed-m.Started, 0).Seconds()
	}
	return max(m.Ended-m.Started, 0).Seconds()
}

func (e *experiment) trial(m *search.Model) Trial {
	t := Trial{
		ID: m.ID, State: m.State, Params: []Param{}, Scores: append([]float64{}, m.Scores...), Duration: e.duration(m),
	}
	t.Rank, t.Repeats, t.Outdated = e.ranking().place(m), m.Repeats, m.Outdated
	if len(m.Scores) == 0 && len(m.Curve) > 0 {
		t.Latest = strconv.FormatFloat(m.Curve[len(m.Curve)-1], 'g', 4, 64)
	}
	eachParam(m, func(name string, value gjson.Result) {
		p := Param{Name: name, Value: reports.Field{Value: []byte(value.Raw)}.Brief()}
		if value.Type == gjson.Number && !math.IsInf(value.Num, 0) {
			p.Number = &value.Num
		}
		t.Params = append(t.Params, p)
	})
	if m.Cause != nil {
		t.Note = m.Cause.Message
	}
	return t
}

func (e *experiment) trials(ids []int) []Trial {
	trials := make([]Trial, len(ids))
	for i, id := range ids {
		trials[i] = e.trial(&e.Trials[id])
	}
	return trials
}

// A TrialQuery selects a page of a search's table.
type TrialQuery struct {
	State search.State
	// Sort is "id", "state", "duration", "score", "score:N" or "param:NAME". Scores sort the best first. Trials that
	// lack the value come last.
	Sort    string
	Reverse bool
	Page
}

// A TrialList is a page of the Total that match.
type TrialList struct {
	Total  int     `json:"total"`
	Trials []Trial `json:"trials"`
}

// A sortKey orders trials by class first: numbers, then text, then missing values.
type sortKey struct {
	number float64
	text   string
	class  int8
}

var missing = sortKey{class: 2}

// keyFor returns the function that gives a column's sort key, or nil if there is no such column.
func (e *experiment) keyFor(column string) func(*search.Model) sortKey {
	switch kind, name, _ := strings.Cut(column, ":"); kind {
	case "":
		byScore := e.keyFor("score")
		return func(m *search.Model) sortKey {
			if m.State == search.Running {
				return sortKey{class: -1}
			}
			return byScore(m)
		}
	case "id":
		return func(m *search.Model) sortKey { return sortKey{number: float64(m.ID)} }
	case "state":
		return func(m *search.Model) sortKey { return sortKey{text: string(m.State)} }
	case "duration":
		return func(m *search.Model) sortKey { return sortKey{number: e.duration(m)} }
	case "param":
		return func(m *search.Model) sortKey { return paramKey(m, name) }
	case "score":
		objective, err := strconv.Atoi(cmp.Or(name, "0"))
		if err != nil || objective < 0 || objective > strings.Count(e.Mode, ",") {
			return nil
		}
		sign := e.sign(objective)
		return func(m *search.Model) sortKey {
			switch place := e.ranking().place(m); {
			case objective >= len(m.Scores):
				return missing
			case place == 0:
				return sortKey{number: sign * m.Scores[objective], class: 1}
			case objective == 0:
				return sortKey{number: float64(place)}
			}
			return sortKey{number: sign * meritOf(m)[objective]}
		}
	}
	return nil
}

func paramKey(m *search.Model, wanted string) sortKey {
	key := missing
	eachParam(m, func(name string, value gjson.Result) {
		if name == wanted && value.Type == gjson.Number {
			key = sortKey{number: value.Num}
		} else if name == wanted {
			key = sortKey{text: value.String(), class: 1}
		}
	})
	return key
}

func (e *experiment) sorted(ids []int, q TrialQuery) []int {
	keyOf, keys, direction := e.keyFor(q.Sort), make([]sortKey, len(e.Trials)), 1
	for _, id := range ids {
		keys[id] = keyOf(&e.Trials[id])
	}
	if q.Reverse {
		direction = -1
	}
	slices.SortFunc(ids, func(i, j int) int {
		switch a, b := &keys[i], &keys[j]; {
		case a.class != b.class:
			return int(a.class - b.class)
		case a.number != b.number:
			return direction * cmp.Compare(a.number, b.number)
		default:
			return cmp.Or(direction*strings.Compare(a.text, b.text), i-j)
		}
	})
	return ids
}

// Trials returns a page of a search's table. By default the running trials come first, and then the best.
func (w *Watcher) Trials(name string, q TrialQuery) (list TrialList, err error) {
	err = w.withSearch(name, func(e *experiment) error {
		if e.keyFor(q.Sort) == nil {
			return Refuse(fmt.Errorf("cannot sort by %q; use id, state, duration, score, score:N or param:NAME",
				q.Sort))
		}
		var ids []int
		for id := range e.Trials {
			if q.State == "" || q.State == e.Trials[id].State {
				ids = append(ids, id)
			}
		}
		list = TrialList{len(ids), e.trials(pageOf(e.sorted(ids, q), q.Page))}
		return nil
	})
	return list, err
}

// A TrialDetail holds everything about one trial.
type TrialDetail struct {
	Trial
	Seed    int64    `json:"seed,omitempty"`
	Metrics []Metric `json:"metrics"`
	Curve   Curve    `json:"curve"`
	// Output is a failed trial's traceback or last lines. Job is the trial's handle, if it ran as a job.
	Output string `json:"output,omitempty"`
	Job    string `json:"job,omitempty"`
	Folder string `json:"folder,omitempty"`
	// Ran says which trials it was fused with. Twin is the trial whose result it shares.
	Ran  string `json:"ran,omitempty"`
	Twin *int   `json:"twin,omitempty"`
	// Layers are its architecture, in the order in which they run, if its space was captured.
	Layers    []Layer          `json:"layers,omitempty"`
	Mutations []graph.Mutation `json:"mutations,omitempty"`
}

// withTrial is withSearch for a search that must have the given trial.
func (w *Watcher) withTrial(name string, id int, act func(*experiment) error) error {
	return w.withSearch(name, func(e *experiment) error {
		if id < 0 || id >= len(e.Trials) {
			return notFound(fmt.Errorf("the search %s has no trial %d", name, id))
		}
		return act(e)
	})
}

// Trial returns one trial.
func (w *Watcher) Trial(name string, id int) (t TrialDetail, err error) {
	err = w.withTrial(name, id, func(e *experiment) error {
		m := &e.Trials[id]
		t = TrialDetail{
			Trial: e.trial(m), Seed: m.Seed, Metrics: metricsOf(m.Metrics), Curve: curveOf(m), Job: m.Job,
			Folder: e.Folder(id), Ran: m.Note, Twin: m.Twin, Layers: e.layers(m), Mutations: m.Mutations,
		}
		if m.Cause != nil {
			t.Output = m.Cause.Output
		}
		return nil
	})
	return t, err
}
