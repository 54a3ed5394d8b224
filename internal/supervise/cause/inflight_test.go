package cause

import (
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/spec"
)

func TestAnExceptionInFlightExplainsWhatFollows(t *testing.T) {
	own, fatal := &Raise{Type: "ValueError"}, &Raise{Type: "ValueError", Origin: Fatal}
	broken := &Raise{Type: "RuntimeError", Message: "gloo: Connection closed by peer"}
	for name, c := range map[string]struct {
		account Account
		kind    Kind
		named   bool
	}{
		"its collective breaks":   {Account{InFlight: own, Raise: broken}, Exception, true},
		"behind a wrapper":        {Account{InFlight: own, Inner: broken, Exit: failed}, Exception, true},
		"its collective aborts":   {Account{InFlight: own, Exit: aborted}, Exception, true},
		"stopped on its way out":  {Account{InFlight: fatal, Stopped: true}, Exception, true},
		"stopped in a handler":    {Account{InFlight: own, Stopped: true}, BadExit, true},
		"it exits in a handler":   {Account{InFlight: own, Exit: &process.Exit{}}, CleanExit, true},
		"it is killed meanwhile":  {Account{InFlight: own, Exit: killed}, Killed, false},
		"it is only a symptom":    {Account{InFlight: broken, Stopped: true}, Stopped, false},
		"it exits over a symptom": {Account{InFlight: broken, Exit: failed}, Collective, false},
	} {
		if e := c.account.Evidence(); e.Kind != c.kind || strings.Contains(e.Failure.Message, "ValueError") != c.named {
			t.Errorf("%s: %+v", name, e)
		}
	}
}

func TestRanksThatRaiseTogetherAreNotBlamedByTheirOrder(t *testing.T) {
	shared := func(message string) Evidence {
		return Evidence{Kind: Exception, Origin: Shared, Failure: spec.Failure{Message: message, Location: message}}
	}
	left := Account{AfterCollective: true, Exit: failed}.Evidence()
	held := Evidence{Kind: Exception, Origin: Caught, Failure: spec.Failure{Message: "held"}}
	for want, all := range map[string][]Evidence{
		"a; all ranks raised this":               {shared("a"), shared("a")},
		"a; other ranks raised":                  {shared("a"), shared("b")},
		"exited with code 1; other ranks exited": {left, left},
		"exited with code 1":                     {left, {Kind: Stopped}},
		"odd":                                    {shared("a"), shared("odd"), shared("a")},
		"alone":                                  {shared("alone"), {Kind: Stopped}},
		"held":                                   {{Kind: Hung}, shared("a"), held},
		"killed":                                 {held, {Kind: Killed, Failure: spec.Failure{Message: "killed"}}},
	} {
		var c Case
		for rank, e := range all {
			e.Failure.Rank = &rank
			c = c.Add(e)
		}
		got := c.Verdict().Message
		if !strings.HasPrefix(got, want) || strings.Contains(got, ";") != strings.Contains(want, ";") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
