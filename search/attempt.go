package search

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/corral-ml/corral/internal/search/trial"
	"github.com/corral-ml/corral/internal/text/units"
	"github.com/corral-ml/corral/internal/training/reports"
	"github.com/corral-ml/corral/spec"
)

const (
	// mostMishaps is how often a trial is tried again, beyond its retries, when its machine is lost or taken away.
	mostMishaps = 3
	// noticeableWait is how long an attempt may wait for a worker before that is left out of its duration.
	noticeableWait = 20 * time.Millisecond
)

// A tally counts why a model has been tried again.
type tally struct {
	retries, mishaps int
	// solo says that it has failed along with a batch.
	solo bool
}

// An attempt is one run of a model. It is the trial.Listener of that run. The ledger's lock guards it.
type attempt struct {
	ledger *ledger
	id     int
	task   trial.Task
	tally
	// interrupt is the back end's, and asks the trial to stop.
	interrupt, cancelLimit func()
	// abandoned says that its model has been ruled on, so that what it still does counts for nothing. Overdue is the one exception.
	abandoned, overdue bool

	// due is when its time limit passes. The time for which listeners have held it does not count.
	due  time.Duration
	held bool

	// company counts the others in its batch, while a failure may be their doing. Note says what it shares with them.
	company int
	note    string
	// described says that its network has been recorded.
	described bool

	// final is its result, and row the last that had the metric. Unusable says why the latest row did not.
	final, row json.RawMessage
	unusable   error
	// rowNames are those of the numbers in its rows, if no metric is named.
	rowNames []string
}

// seedOf returns a trial's, which is from 1 to 2^31-1, as any library takes.
func (l *ledger) seedOf(id int) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d", l.seed, id))
	return 1 + int64(binary.LittleEndian.Uint32(sum[:]))%math.MaxInt32
}

// begin takes a slot. The params are those of a model that is new.
func (l *ledger) begin(id int, params Params, t tally) {
	seed := l.seedOf(id)
	l.record(event{ID: &id, Params: params, Seed: seed, State: Running})
	if l.halted != nil {
		return
	}
	output := filepath.Join(l.outputs(l.run), strconv.Itoa(id))
	a := &attempt{ledger: l, id: id, tally: t, cancelLimit: func() {}}
	a.task = trial.Task{Search: l.name, ID: id, Params: json.RawMessage(l.models[id].Params), Seed: seed, Repeat: l.repeat, Output: output}
	l.attempts = append(l.attempts, a)
	l.backEnd.start(a)
}

func (a *attempt) abandon() {
	if !a.abandoned {
		a.abandoned = true
		a.interrupt()
	}
	a.overdue = false
}

func (a *attempt) rule(state State, why Cause) {
	a.abandon()
	a.ledger.record(event{ID: &a.id, State: state, Cause: &why})
}

func (a *attempt) Started(job string) {
	l := a.ledger
	l.update(func() {
		if a.abandoned {
			return
		} else if job+a.note != "" || l.now()-l.models[a.id].Started > noticeableWait {
			l.record(event{ID: &a.id, Placed: true, Job: job, Note: a.note})
		}
		if l.TrialTimeout > 0 {
			a.due = l.now() + time.Duration(l.TrialTimeout)*time.Duration(1+a.company)
			a.watchLimit()
		}
	})
}

func (a *attempt) watchLimit() {
	l := a.ledger
	switch left := a.due - l.now(); {
	case a.abandoned:
	case left > 0 || a.held:
		if a.held {
			left = max(left, noticeableWait)
		}
		a.cancelLimit = l.backEnd.after(left, func() { l.update(a.watchLimit) })
	default:
		a.abandon()
		a.overdue = true
	}
}

func (a *attempt) Report(r trial.Report) (goOn bool) {
	l := a.ledger
	var noted int
	var since time.Duration
	l.update(func() {
		if noted = l.noted; !a.abandoned {
			if err := a.hear(r); err != nil {
				a.rule(Failed, Cause{Reason: ReasonResult, Message: err.Error()})
			}
		}
		goOn, a.held, noted, since = !a.abandoned, !a.abandoned && l.noted > noted, l.noted, l.now()
	})
	if !look(l, func() bool { return a.held }) {
		return goOn
	}
	// A listener may cancel it. A halt, which ends the wait too, has abandoned it.
	_ = l.await(context.Background(), func() bool { return l.noted-len(l.notices) >= noted })
	l.update(func() { goOn, a.held, a.due = !a.abandoned, false, a.due+l.now()-since })
	return goOn
}

// conclude takes the final result. A function that has reported its scores may return the same, or what is no score.
func (a *attempt) conclude(r trial.Report) error {
	g := a.ledger.goal
	_, noScore := g.scores(r.Value, len(g.signs))
	// Beside a reported score, the only number in a dict is as likely to be something else.
	guessed := a.final != nil && g.metrics == nil && bytes.HasPrefix(r.Value, []byte("{")) && !gjson.GetBytes(r.Value, "default").Exists()
	if (noScore != nil || guessed) && r.Kind == trial.Returned && (a.final != nil || a.row != nil) {
		return nil
	} else if a.final == nil {
		a.final = r.Value
		return nil
	}
	before, _ := g.final(a.final)
	if now, _ := g.final(r.Value); r.Kind == trial.Returned && slices.Equal(before, now) {
		return nil
	}
	return fmt.Errorf("reported a final result twice: %.60s, and then %.60s", a.final, r.Value)
}

// rowScores returns a row's first. Unless a metric is named, the rows must leave no doubt which that is.
func (a *attempt) rowScores(row []byte) ([]float64, error) {
	g := a.ledger.goal
	if g.metrics != nil {
		return g.scores(row, 1)
	}
	for _, field := range numbersIn(reports.Fields(row)) {
		if !slices.Contains(a.rowNames, field.Name) {
			a.rowNames = append(a.rowNames, field.Name)
		}
	}
	if slices.Contains(a.rowNames, "default") {
		g.metrics = []string{"default"}
	} else if len(a.rowNames) > 1 {
		a.row = nil
		return nil, vague(a.rowNames)
	}
	return g.scores(row, 1)
}

func (a *attempt) hear(r trial.Report) (err error) {
	l := a.ledger
	var scores []float64
	switch r.Kind {
	case trial.Final, trial.Returned:
		return a.conclude(r)
	case trial.Row:
		if scores, a.unusable = a.rowScores(r.Value); a.unusable == nil {
			a.row = r.Value
		} else if l.stopper != nil && a.row == nil && len(a.rowNames) > 1 {
			return a.unusable
		} else {
			return nil
		}
	default:
		if scores, err = l.goal.scores(r.Value, 1); err != nil {
			return err
		}
	}
	value := scores[0]
	if math.IsInf(value, 0) {
		value = math.NaN()
	}
	text, _ := finite(value).MarshalJSON() // it is finite, or null
	if l.record(event{ID: &a.id, Value: text, detail: l.goal.detail(r.Value)}); l.stopper != nil {
		a.judge()
	}
	return nil
}

// end frees the slot. An error that is no trial.Failure halts the engine.
func (a *attempt) end(err error) {
	l := a.ledger
	l.update(func() {
		a.cancelLimit()
		l.attempts = slices.DeleteFunc(l.attempts, func(other *attempt) bool { return other == a })
		failure, own := errors.AsType[*trial.Failure](err)
		switch {
		case a.overdue && l.halted == nil:
			a.fail(Cause{Reason: spec.ReasonTimeout, Message: "ran for longer than its limit of " + units.FormatDuration(time.Duration(l.TrialTimeout))})
		case a.abandoned:
		case own && failure.Reason == ReasonInvalid:
			a.rule(Invalid, Cause(*failure))
		case own:
			a.fail(Cause(*failure))
		case err != nil:
			l.halt(err)
		default:
			a.finish()
		}
		a.abandoned, a.overdue = true, false
	})
}

func (a *attempt) fail(why Cause) {
	next := a.tally
	switch {
	case (why.Reason == spec.ReasonNodeLost || why.Reason == spec.ReasonPreempted) && next.mishaps < mostMishaps:
		next.mishaps++
	case a.company > 0:
		next.solo = true
	case next.retries < a.ledger.Retries:
		next.retries++
	default:
		a.rule(Failed, why)
		return
	}
	a.ledger.record(event{ID: &a.id, State: Queued, Cause: &why})
	a.ledger.begin(a.id, "", next)
}

func (a *attempt) finish() {
	l, result := a.ledger, a.final
	if result == nil {
		result = a.row
	}
	var scores []float64
	err := a.unusable
	switch {
	case result != nil:
		scores, err = l.goal.final(result)
	case err != nil:
	case len(l.models[a.id].Curve) > 0:
		err = errors.New("ended with no final result, after its intermediate ones; return its score, or report it as final")
	default:
		err = errors.New("ended with no result; return its score, or report it")
	}
	if err != nil {
		a.rule(Failed, Cause{Reason: ReasonResult, Message: err.Error()})
		return
	}
	if !bytes.HasPrefix(result, []byte("{")) {
		result = nil
	}
	if l.record(event{ID: &a.id, State: Trained, Scores: scores, Metrics: result}); l.stopper != nil {
		l.stopper.Finish(a.id)
	}
}
