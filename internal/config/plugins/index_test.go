package plugins

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/host/atomicfile"
)

func TestARecordedIndexIsUsedWithNoPython(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	t.Setenv("CORRAL_HOME", dir)
	t.Setenv("PATH", dir)
	python := filepath.Join(dir, "python")
	check(os.WriteFile(python, []byte("#!/bin/sh\nexit 1\n"), 0o700))
	data, err := os.ReadFile("testdata/index-v1.json")
	check(err)
	var recorded cachedIndex
	check(json.Unmarshal(data, &recorded))
	// The files that it watched are another machine's.
	recorded.PathStamp, recorded.SourcesStamp = stamp(recorded.Path, packageRecord), stamp(recorded.Sources, submodule)
	check(os.MkdirAll(filepath.Dir(cacheFile(python)), 0o700))
	check(atomicfile.WriteJSON(cacheFile(python), recorded))

	index := Installed(t.Context())
	signature, found := index.Find("team.trainer")
	if !found || index.Resources["team.big"].CPU != 6 {
		t.Fatalf("got %+v", index)
	}
	function, err := Open(t.Context(), signature)
	check(err)
	if help := function.Component().Help(); !strings.Contains(help, "passes over the data (default 1)") {
		t.Errorf("got %s", help)
	}

	recorded.Version++
	check(atomicfile.WriteJSON(cacheFile(python), recorded))
	if index := Installed(t.Context()); len(index.Resources) > 0 || len(index.Problems) != 1 {
		t.Errorf("a newer index was used, or the broken Python not named: %+v", index)
	}
}
