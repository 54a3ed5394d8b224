package agent

import (
	"testing"
	"time"

	"github.com/corral-ml/corral/internal/supervise"
	"github.com/corral-ml/corral/internal/supervise/cause"
	"github.com/corral-ml/corral/spec"
)

func TestSIGTERMIsHeldBackOnlyFromARankThatMayBeTheCause(t *testing.T) {
	own, symptom := &cause.Raise{Type: "ValueError"}, &cause.Raise{Type: "BrokenPipeError"}
	for name, c := range map[string]struct {
		rank        rank
		grace, want time.Duration
	}{
		"it is working":           {rank{}, time.Minute, 0},
		"it has raised":           {rank{raise: own}, time.Minute, joinDelay},
		"it is exiting":           {rank{stage: "exiting"}, time.Minute, exitDelay},
		"it exits over a symptom": {rank{raise: symptom, stage: "exiting"}, time.Minute, 0},
		"the grace is short":      {rank{stage: "exiting"}, 2 * time.Second, time.Second},
	} {
		if got := c.rank.signalDelay(c.grace); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestARanksExceptionCountsOnlyBeforeCorralSignalsIt(t *testing.T) {
	for name, c := range map[string]struct{ own, stopped, counts bool }{
		"its own process":  {own: true, counts: true},
		"behind a wrapper": {},
		"after a signal":   {own: true, stopped: true},
	} {
		a := &attempt{rankRunner: &rankRunner{agent: agentOf(spec.Role{NumReplicas: 1}, 0)}}
		k := &rank{stopped: c.stopped}
		event := supervise.Event{Kind: eventRaise, Fields: [4]string{"ValueError"}}
		a.handleRankEvent(event, &python{rank: k, own: c.own})
		if (k.raise != nil) != c.counts {
			t.Errorf("%s: the rank's exception is %v", name, k.raise)
		}
	}
}
