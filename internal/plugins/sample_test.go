package plugins

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/property"
)

func TestARecordedIndexOpensAndANewerOneIsPassedOver(t *testing.T) {
	sample, err := os.ReadFile("testdata/index.json")
	var cached cachedIndex
	python := property.File(t, "python", "#!/bin/sh\nexit 1\n") // so that only the cache can answer
	if err = errors.Join(err, json.Unmarshal(sample, &cached), os.Chmod(python, 0o700)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", filepath.Dir(python))
	t.Setenv("CORRAL_HOME", t.TempDir())
	installed := func(version string) Index {
		text := strings.NewReplacer(`"v": 1`, `"v": `+version,
			cached.PathStamp, stamp(cached.Path, packageRecord), cached.SourcesStamp, stamp(cached.Sources, submodule)).Replace(string(sample))
		if err := errors.Join(os.MkdirAll(filepath.Dir(cacheFile(python)), 0o700), os.WriteFile(cacheFile(python), []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
		return Installed(t.Context())
	}
	cached.Index = installed("1")
	if again, _ := json.MarshalIndent(cached, "", "  "); string(again)+"\n" != string(sample) || cached.Resources["lab.big"].GPU != 2 {
		t.Errorf("it reads as %s", again)
	}
	if index := installed("2"); len(index.Resources) > 0 {
		t.Errorf("got %+v", index)
	}
}
