package cli

import "testing"

func TestOptionsAreShownAsTheyAreTyped(t *testing.T) {
	options := map[string]any{
		"labels": map[string]any{"b": "2", "a": "1"}, "mounts": []string{"x", "y"}, "time": 5, "unset": nil,
	}
	if got := keyValues(options); got != "labels=a:1,b:2 mounts=x,y time=5" {
		t.Error(got)
	}
}
