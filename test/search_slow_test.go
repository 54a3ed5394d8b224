//go:build slow

package test

import "testing"

func TestDigitsAreTunedThroughAKill(t *testing.T) { newUser(t).tuneDigitsThroughAKill("local") }

func TestEachCandidateHasOneScoreUnderAllEngines(t *testing.T) {
	u := newUser(t)
	u.copyExample("architectures")
	scores := map[string]bool{}
	for _, engine := range []string{"py", "base", "cgo"} {
		run := u.python("architectures/find.py", "--engine", engine, "--trials", "4", "--epochs", "2").start().exits(0)
		u.matches(&run.stdout, `^ 3 0\.\d+ {`, `0\.[89]\d+ {`)
		scores[run.stdout.String()] = true
	}
	u.matches(&u.corral(0, "search", "show", "last").stdout, "fused with")
	if len(scores) != 1 {
		t.Errorf("got %v", scores)
	}
	u.command("python", "-c",
		"import model, torch; assert model.Model()(torch.zeros(2, 1, 8, 8)).shape == (2, 10)").start().exits(0)
}
