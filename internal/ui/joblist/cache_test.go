package joblist

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral/spec"
)

func TestARecordedCacheOpensAndANewerOneIsPassedOver(t *testing.T) {
	sample, err := os.ReadFile("testdata/ended.cbor")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("CORRAL_HOME", t.TempDir())
	state, path := cachePath()
	loadAs := func(releasesLater uint64) map[spec.Handle]*Job {
		var fields map[string]any
		err := cbor.Unmarshal(sample, &fields)
		fields["home"], fields["v"] = state, fields["v"].(uint64)+releasesLater
		data, _ := cbor.Marshal(fields)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
			t.Fatal(err)
		}
		return loadCache()
	}
	at, handle := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), spec.Handle{Scheduler: "local", ID: "train-k3f9x2ab"}
	want := &Job{AppStatus: spec.AppStatus{
		Handle: handle, Name: "train", State: spec.Failed, ExitCode: new(3), NumRestarts: 1, Submitted: at,
		Ended:   at.Add(time.Minute),
		Failure: &spec.Failure{Reason: spec.ReasonError, ExitCode: 3, Message: "exited with code 3"},
	}}
	if diff := cmp.Diff(map[spec.Handle]*Job{handle: want}, loadAs(0)); diff != "" {
		t.Error(diff)
	}
	if known := loadAs(1); len(known) > 0 {
		t.Errorf("got %v", known)
	}
}
