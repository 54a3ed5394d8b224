package trial_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/search/trial"
)

const network = `{"options": {"v": [1, 1.0, 2.0]}, "hyperparameters": ["lr"], "unseen": ["gain"],
	"graph": {"v": 1, "nodes": [
	{"name": "output", "kind": "output", "args": [{"lookup": {"labels": ["v"], "rows": [
		{"options": [0], "value": {"python": "1"}}, {"options": [1], "value": {"python": "1.0"}},
			{"options": [2], "value": {"python": "2.0"}}]}}]}]}}`

func parsed(t *testing.T, text string) *trial.Network {
	t.Helper()
	n := new(trial.Network)
	if err := json.Unmarshal([]byte(text), n); err != nil {
		t.Fatal(err)
	}
	if err := n.Parse(); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestEqualOptionsOfTwoTypesAreTwoCandidates(t *testing.T) {
	for value, want := range map[string]string{"1": "1", "1.0": "1.0", "2": "2.0"} {
		g, _, err := parsed(t, network).Candidate(`{"v":`+value+`}`, nil)
		if err != nil || !strings.HasSuffix(g.Source(), "return "+want+"\n") {
			t.Errorf("%s: %+v, %v", value, g, err)
		}
	}
}

func TestWhatTheGraphDoesNotShowTellsTwinsApart(t *testing.T) {
	const first = `{"v":1,"lr":1,"gain":1}`
	n := parsed(t, network)
	for params, same := range map[string]bool{
		`{"v":2,"lr":1,"gain":1}`: true, `{"v":1,"lr":2,"gain":1}`: false, `{"v":1,"lr":1,"gain":1.0}`: false,
	} {
		if (n.Rest(params) == n.Rest(first)) != same {
			t.Errorf("%s: want the same to be %t", params, same)
		}
	}
	if n := parsed(t, strings.Replace(network, `"unseen": ["gain"],`, "",
		1)); n.Rest(`{"v":2,"lr":1,"gain":1}`) == n.Rest(first) {
		t.Error("a network that does not say what is unseen has twins")
	}
}
