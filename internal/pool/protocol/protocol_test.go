package protocol

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral/spec"
)

func TestKeysAreThoseThatRunningPoolsUse(t *testing.T) {
	for want, value := range map[string]any{
		"face holds life op": Message{
			Op: Start, References: []uint64{1}, Interface: &Interface{}, Instance: &Instance{}, Request: 1,
		},
		"Address Gateway Hostname Replica Resources Socket": Host{},
		"Attempt Environment GPUs Number":                   Instance{},
		"caller number":                                     Stall{RunningCall: RunningCall{1, 1}},
		"holds":                                             CallMeta{References: []uint64{1}},
		"kind message":                                      Fault{},

		"Code Dir Env Executable InCopy Path Pickler Preload Program Project Python Version": Environment{},
	} {
		data, _ := Encoding.Marshal(value)
		var fields map[string]any
		if err := Decoding.Unmarshal(data, &fields); err != nil {
			t.Fatal(err)
		}
		got := strings.Join(slices.Sorted(maps.Keys(fields)), " ")
		if got != want {
			t.Errorf("%T has the keys %q, want %q", value, got, want)
		}
	}
}

func TestSettingsSurviveMacroExpansion(t *testing.T) {
	want := Settings{Lasting: true, Resources: Amounts{"${replica_id}": 1}}
	args, err := want.Args()
	if err != nil || strings.Contains(args[0], "$") {
		t.Fatalf("got %q, %v", args, err)
	}
	got, err := SettingsOf(spec.Role{Args: args})
	if err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
