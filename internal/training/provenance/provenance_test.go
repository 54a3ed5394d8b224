package provenance

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/spec"
)

func TestOnlyTheTrainingThatSavedLastIsResumed(t *testing.T) {
	run, jobs := storage.Folder(t.TempDir()), 0
	save := func() {
		name := fmt.Sprintf("checkpoint-%06d-aaaaaa", jobs)
		manifest := fmt.Sprintf(`{"v": 1, "name": %q, "job": "job-%d"}`, name, jobs)
		if err := storage.Write(t.Context(), run, name+".json", manifest); err != nil {
			t.Fatal(err)
		}
	}
	start := func(function, config string, resume bool, refusal string) {
		t.Helper()
		jobs++
		var role spec.Role
		Origin{Parts: PartsOf(function, []byte(config)), Resume: resume}.Attach(&role)
		err := Admit(t.Context(), run, fmt.Sprint("job-", jobs), role)
		mismatch, _ := errors.AsType[Mismatch](err)
		if (err == nil) != (refusal == "") || !strings.Contains(string(mismatch), refusal) {
			t.Errorf("job %d: got %v, want %q", jobs, err, refusal)
		}
	}
	const first = `{"lr": 0.1, "hub": {"token": "hunter2"}}`
	start("f", `{"lr": 5}`, false, "") // it saves nothing
	jobs++
	save() // with no record, as an earlier Corral did
	start("f", first, false, "")
	save()
	if record, err := storage.Read(t.Context(), run, recordName("job-3")); err != nil ||
		strings.Contains(string(record), "hunter2") || strings.Contains(string(record), digest(`"hunter2"`)) {
		t.Errorf("the record is %s, %v", record, err)
	}
	start("f", `{"hub": {"token": "hunter2"}, "lr": 0.1}`, false, "")
	start("g", first, false, "the function was f and is now g;")
	start("f", `{"lr": 0.01, "hub": {"token": "x"}}`, false,
		"config.hub.token has changed, config.lr was 0.1 and is now 0.01;")
	start("f", `{"lr": 0.1, "n": [1]}`, false, "config.hub.token is gone, config.n is new;")
	start("f", `{"lr": 0.01}`, true, "")
	start("f", first, false, "") // the one that was let in has saved nothing
	start("f", `{"lr": 0.01}`, true, "")
	save()
	start("f", `{"lr": 0.01}`, false, "")
	start("f", first, false, "config.lr was 0.01 and is now 0.1")
}
