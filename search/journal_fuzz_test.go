package search

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
)

func FuzzAJournalsCountsAddUp(f *testing.F) {
	proptest.Seeds(f, `{"v":1,"at":1,"search":"running"}
{"v":1,"at":2,"id":0,"state":"running","params":{"a":1}}
{"v":1,"at":3,"id":0,"value":0.5}
{"v":1,"at":4,"id":0,"state":"failed","cause":{"reason":"error"}}
{"v":1,"at":5,"id":0,"state":"queued"}
{"v":1,"at":6,"id":1,"state":"stopped","params":{"a":2},"twin":0}
{"v":1,"at":7,"id":0,"state":"trained","scores":[1]}
{"v":1,"at":8,"id"`, `{"v":1,"id":7,"state":"running"}`+"\n", `{"v":1,"id":0,"state":"stopped","params":{}}`+"\n")
	f.Fuzz(func(t *testing.T, text string) {
		h, _, err := folder(filepath.Dir(proptest.File(t, "journal.jsonl", text))).read()
		if err != nil && !strings.Contains(err.Error(), "journal.jsonl") {
			t.Error("the file is not named:", err)
		}
		counts, ended := map[State]int{}, 0
		for _, m := range h.snapshot() {
			counts[m.State]++
			if m.State.Ended() {
				ended++
			}
		}
		maps.DeleteFunc(h.counts, func(_ State, count int) bool { return count == 0 })
		if !maps.Equal(counts, h.counts) || len(slices.Collect(h.ended(0))) != ended {
			t.Errorf("it counts %v, and has %v", h.counts, counts)
		}
	})
}
