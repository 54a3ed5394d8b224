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
	// maxInterruptions is how often a trial is tried again, beyond its retries, when its machine is lost or taken away.
	maxInterruptions = 3
	// noticeableWait is how long an attempt may wait for a worker before that is left out of its duration.
	noticeableWait = 20 * time.Millisecond
)

// A tally counts why a model has been tried again.
type retryState struct {
	retries, interruptions int
	// solo says that it has failed along with a batch.
	solo bool
}

// An attempt is one run of a model. It is the trial.Listener of that run. The ledger's lock guards it.
type attempt struct {
	controller *controller
	id         int
	task       trial.Task
	retryState
	// interrupt is the back end's, and asks the trial to stop.
	interrupt, cancelLimit func()
	// abandoned says that its model has been ruled on, so that what it still does counts for nothing. Overdue is the one exception.
	abandoned, overdue bool

	// due is when its time limit passes. The time for which listeners have held it does not count.
	deadline time.Duration
	paused   bool

	// company counts the others in its batch, while a failure may be their doing. Note says what it shares with them.
	batchmates int
	note       string
	// described says that its network has been recorded.
	described bool

	// final is its result, and row the last that had the metric. Unusable says why the latest row did not.
	final, row json.RawMessage
	unusable   error
	// rowNames are those of the numbers in its rows, if no metric is named.
	rowNames []string
}

// seedOf returns a trial's, which is from 1 to 2^31-1, as any library takes.
func (c *controller) seedOf(id int) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d", c.seed, id))
	return 1 + int64(binary.LittleEndian.Uint32(sum[:]))%math.MaxInt32
}

// begin takes a slot. The params are those of a model that is new.
func (c *controller) begin(id int, params Params, t retryState) {
	seed := c.seedOf(id)
	c.record(event{ID: &id, Params: params, Seed: seed, State: Running})
	if c.halted != nil {
		return
	}
	output := filepath.Join(c.outputs(c.run), strconv.Itoa(id))
	a := &attempt{controller: c, id: id, retryState: t, cancelLimit: func() {}}
	a.task = trial.Task{Search: c.name, ID: id, Params: json.RawMessage(c.models[id].Params), Seed: seed, Repeat: c.repeat, Output: output}
	c.attempts = append(c.attempts, a)
	c.executor.start(a)
}

func (a *attempt) abandon() {
	if !a.abandoned {
		a.abandoned = true
		a.interrupt()
	}
	a.overdue = false
}

func (a *attempt) endAs(state State, why Cause) {
	a.abandon()
	a.controller.record(event{ID: &a.id, State: state, Cause: &why})
}

func (a *attempt) Started(job string) {
	c := a.controller
	c.update(func() {
		if a.abandoned {
			return
		} else if job+a.note != "" || c.now()-c.models[a.id].Started > noticeableWait {
			c.record(event{ID: &a.id, Placed: true, Job: job, Note: a.note})
		}
		if c.TrialTimeout > 0 {
			a.deadline = c.now() + time.Duration(c.TrialTimeout)*time.Duration(1+a.batchmates)
			a.watchLimit()
		}
	})
}

func (a *attempt) watchLimit() {
	c := a.controller
	switch left := a.deadline - c.now(); {
	case a.abandoned:
	case left > 0 || a.paused:
		if a.paused {
			left = max(left, noticeableWait)
		}
		a.cancelLimit = c.executor.after(left, func() { c.update(a.watchLimit) })
	default:
		a.abandon()
		a.overdue = true
	}
}

func (a *attempt) Report(r trial.Report) (goOn bool) {
	c := a.controller
	var notifyCount int
	var since time.Duration
	c.update(func() {
		if notifyCount = c.notifyCount; !a.abandoned {
			if err := a.handleReport(r); err != nil {
				a.endAs(Failed, Cause{Reason: ReasonResult, Message: err.Error()})
			}
		}
		goOn, a.paused, notifyCount, since = !a.abandoned, !a.abandoned && c.notifyCount > notifyCount, c.notifyCount, c.now()
	})
	if !withLock(c, func() bool { return a.paused }) {
		return goOn
	}
	// A listener may cancel it. A halt, which ends the wait too, has abandoned it.
	_ = c.await(context.Background(), func() bool { return c.notifyCount-len(c.notifications) >= notifyCount })
	c.update(func() { goOn, a.paused, a.deadline = !a.abandoned, false, a.deadline+c.now()-since })
	return goOn
}

// conclude takes the final result. A function that has reported its scores may return the same, or what is no score.
func (a *attempt) takeFinal(r trial.Report) error {
	g := a.controller.goal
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
	g := a.controller.goal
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
		return nil, ambiguousScore(a.rowNames)
	}
	return g.scores(row, 1)
}

func (a *attempt) handleReport(r trial.Report) (err error) {
	c := a.controller
	var scores []float64
	switch r.Kind {
	case trial.Final, trial.Returned:
		return a.takeFinal(r)
	case trial.Row:
		if scores, a.unusable = a.rowScores(r.Value); a.unusable == nil {
			a.row = r.Value
		} else if c.stopper != nil && a.row == nil && len(a.rowNames) > 1 {
			return a.unusable
		} else {
			return nil
		}
	default:
		if scores, err = c.goal.scores(r.Value, 1); err != nil {
			return err
		}
	}
	value := scores[0]
	if math.IsInf(value, 0) {
		value = math.NaN()
	}
	text, _ := finite(value).MarshalJSON() // it is finite, or null
	if c.record(event{ID: &a.id, Value: text, detail: c.goal.detail(r.Value)}); c.stopper != nil {
		a.checkEarlyStop()
	}
	return nil
}

// end frees the slot. An error that is no trial.Failure halts the engine.
func (a *attempt) end(err error) {
	c := a.controller
	c.update(func() {
		a.cancelLimit()
		c.attempts = slices.DeleteFunc(c.attempts, func(other *attempt) bool { return other == a })
		failure, own := errors.AsType[*trial.Failure](err)
		switch {
		case a.overdue && c.halted == nil:
			a.fail(Cause{Reason: spec.ReasonTimeout, Message: "ran for longer than its limit of " + units.FormatDuration(time.Duration(c.TrialTimeout))})
		case a.abandoned:
		case own && failure.Reason == ReasonInvalid:
			a.endAs(Invalid, Cause(*failure))
		case own:
			a.fail(Cause(*failure))
		case err != nil:
			c.halt(err)
		default:
			a.finish()
		}
		a.abandoned, a.overdue = true, false
	})
}

func (a *attempt) fail(why Cause) {
	next := a.retryState
	switch {
	case (why.Reason == spec.ReasonNodeLost || why.Reason == spec.ReasonPreempted) && next.interruptions < maxInterruptions:
		next.interruptions++
	case a.batchmates > 0:
		next.solo = true
	case next.retries < a.controller.Retries:
		next.retries++
	default:
		a.endAs(Failed, why)
		return
	}
	a.controller.record(event{ID: &a.id, State: Queued, Cause: &why})
	a.controller.begin(a.id, "", next)
}

func (a *attempt) finish() {
	c, result := a.controller, a.final
	if result == nil {
		result = a.row
	}
	var scores []float64
	err := a.unusable
	switch {
	case result != nil:
		scores, err = c.goal.final(result)
	case err != nil:
	case len(c.models[a.id].Curve) > 0:
		err = errors.New("ended with no final result, after its intermediate ones; return its score, or report it as final")
	default:
		err = errors.New("ended with no result; return its score, or report it")
	}
	if err != nil {
		a.endAs(Failed, Cause{Reason: ReasonResult, Message: err.Error()})
		return
	}
	if !bytes.HasPrefix(result, []byte("{")) {
		result = nil
	}
	if c.record(event{ID: &a.id, State: Trained, Scores: scores, Metrics: result}); c.stopper != nil {
		c.stopper.Finish(a.id)
	}
}
