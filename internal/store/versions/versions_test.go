package versions

import (
	"fmt"
	"testing"
)

func TestOnlyALaterVersionCountsAsNewer(t *testing.T) {
	for data, want := range map[string]string{
		`{"v": 1, "name": "a", "added": 1}`: "read",
		`{"v": 2, "name": "a"}`:             "read",
		`{"name": ["a"], "v": 3}`:           "newer",
		`{"name": "a"}`:                     "damaged",
		`{"v": 1, "name": ["a"]}`:           "damaged",
		`{"v": 1, "na`:                      "damaged",
	} {
		var value struct{ Name string }
		err := Decode("file", []byte(data), 2, &value)
		got := "damaged"
		switch {
		case err == nil && value.Name == "a":
			got = "read"
		case IsNewer(fmt.Errorf("wrapped: %w", err)):
			got = "newer"
		}
		if got != want {
			t.Errorf("%s is %s, want %s: %v", data, got, want, err)
		}
	}
}
