package search

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/search/graph"
	"github.com/corral-ml/corral/spec"
)

// Params are a JSON object.
type Params string

// Decode fills a map or a struct.
func (p Params) Decode(target any) error { return json.Unmarshal([]byte(p), target) }

// MarshalJSON implements json.Marshaler.
func (p Params) MarshalJSON() ([]byte, error) { return []byte(p), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (p *Params) UnmarshalJSON(data []byte) error {
	*p = Params(data)
	return nil
}

func paramsOf(value any) (Params, error) {
	data, err := json.Marshal(value)
	if err == nil && !bytes.HasPrefix(data, []byte("{")) {
		err = errors.New(`they must be an object, as in {"lr": 0.1}`)
	}
	if err != nil {
		return "", refused(fmt.Errorf("a model's params: %w", err))
	}
	return Params(data), nil
}

// A State is the state of a model.
type State string

// The states. All but the first two are endings.
const (
	Queued  State = "queued"
	Running State = "running"
	Trained State = "trained"
	Failed  State = "failed"
	Stopped State = "stopped"
	// Invalid is a model that cannot be tried, such as one that a table lacks. It uses none of the budget.
	Invalid State = "invalid"
)

// Ended reports whether the state is an ending.
func (s State) Ended() bool { return s != Queued && s != Running }

// A Cause says why a model was not trained.
type Cause struct {
	// Reason is one of those below, or one from package spec.
	Reason spec.Reason `json:"reason"`
	// Message completes a sentence about the trial. Output is its traceback or its last lines.
	Message string `json:"message"`
	Output  string `json:"output,omitempty"`
}

// The reasons that only a trial has.
const (
	ReasonResult    spec.Reason = "result"    // it reported NaN, nothing, something that is not a score, or twice
	ReasonBehind    spec.Reason = "behind"    // early stopping
	ReasonCancelled spec.Reason = "cancelled" // on request
	ReasonBudget    spec.Reason = "budget"    // a larger budget would run it
	ReasonInvalid   spec.Reason = trial.ReasonInvalid
)

// A Model is a snapshot of one trial.
type Model struct {
	ID     int
	State  State
	Params Params
	// Seed is for its random numbers. It follows from the search's seed and the ID.
	Seed int64
	// Scores has a value for each metric, once it is Trained. Metrics is its final result, if that was an object.
	Scores  []float64
	Metrics json.RawMessage
	// Curve holds its intermediate results for the first metric. One that was not finite is NaN.
	Curve []float64
	Cause *Cause
	// Repeats is set in an Experiment, if other trials were trained with the same params.
	Repeats *Repeats
	// Outdated means that it ran under an earlier version of the objective, and so is not ranked.
	Outdated bool
	// Started and Ended are the times of its last attempt, on the search's clock, which stands still between runs.
	Started, Ended time.Duration
	Attempts       int
	// Job is its handle, if it is a job of its own.
	Job string

	// Under a graph engine, Network is its graph's hash and Mutations its history. Twin is the id of a model with the
	// same network and hyperparameters, whose result this one reuses at no cost to the budget. Note says what cgo has
	// fused it with, or why it ran alone.
	Network   string
	Mutations []graph.Mutation
	Twin      *int
	Note      string

	// ending is its index in the history's endings, if it has ended.
	ending int
	// revision is the number of the objective's revision that it last ran under.
	revision int
	// details has one for each value of the Curve.
	details []detail
}

// usesBudget reports whether the model counts against the budget.
func (m *Model) usesBudget() bool {
	return m.State != Invalid && m.Twin == nil && (m.Cause == nil || m.Cause.Reason != ReasonBudget)
}

// curve returns the Curve with nil for NaN, which JSON lacks.
func (m Model) curve() []*float64 {
	curve := make([]*float64, len(m.Curve))
	for i, value := range m.Curve {
		curve[i] = ifFinite(value)
	}
	return curve
}

// MarshalJSON writes the score as a number, a list for several metrics, or null. Times are in seconds.
func (m Model) MarshalJSON() ([]byte, error) { return json.Marshal(m.view()) }

type modelView struct {
	ID       int             `json:"id"`
	State    State           `json:"state"`
	Params   Params          `json:"params"`
	Seed     int64           `json:"seed,omitempty"`
	Score    any             `json:"score"`
	Repeats  *repeatsView    `json:"repeats,omitempty"`
	Outdated bool            `json:"outdated,omitempty"`
	Metrics  json.RawMessage `json:"metrics,omitempty"`
	Curve    []*float64      `json:"curve"`
	Cause    *Cause          `json:"cause"`
	Started  float64         `json:"started"`
	Duration float64         `json:"duration"`
	Attempts int             `json:"attempts"`
	Job      string          `json:"job,omitempty"`

	Network   string           `json:"network,omitempty"`
	Mutations []graph.Mutation `json:"mutations,omitempty"`
	Twin      *int             `json:"twin,omitempty"`
	Note      string           `json:"note,omitempty"`
}

type repeatsView struct {
	Count  int `json:"count"`
	Mean   any `json:"mean"`
	Stderr any `json:"stderr"`
}

func oneOrAll(values []float64) any {
	if len(values) == 1 {
		return values[0]
	}
	return values
}

func (m Model) view() *modelView {
	var repeats *repeatsView
	if r := m.Repeats; r != nil {
		repeats = &repeatsView{r.Count, oneOrAll(r.Mean), oneOrAll(r.Stderr)}
	}
	return &modelView{
		m.ID, m.State, m.Params, m.Seed, oneOrAll(m.Scores), repeats, m.Outdated, m.Metrics, m.curve(), m.Cause,
		m.Started.Seconds(), max(m.Ended-m.Started, 0).Seconds(), m.Attempts, m.Job,
		m.Network, m.Mutations, m.Twin, m.Note,
	}
}
