package kubernetes

import (
	"encoding/json"
	"testing"
)

func TestAPatchMergesMapsAndNamedItems(t *testing.T) {
	const base = `{"a":{"b":1},"list":[{"name":"x","v":1},{"v":2}]}`
	for patch, want := range map[string]string{
		`{"a":{"c":2}}`:                 `{"a":{"b":1,"c":2},"list":[{"name":"x","v":1},{"v":2}]}`,
		`{"a":3}`:                       `{"a":3,"list":[{"name":"x","v":1},{"v":2}]}`,
		`{"list":[{"name":"x","w":3}]}`: `{"a":{"b":1},"list":[{"name":"x","v":1,"w":3},{"v":2}]}`,
		`{"list":[{"v":3}]}`:            `{"a":{"b":1},"list":[{"name":"x","v":1},{"v":2},{"v":3}]}`,
	} {
		var under, over any
		_, _ = json.Unmarshal([]byte(base), &under), json.Unmarshal([]byte(patch), &over)
		got, _ := json.Marshal(merge(under, over))
		if string(got) != want {
			t.Errorf("%s: got %s", patch, got)
		}
	}
}
