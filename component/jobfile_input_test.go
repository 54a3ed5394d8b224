package component

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

const plainJob = "# Réglage\nname: café\nroles:\n  a:\n    command: |\n      echo one\n      echo two\n" +
	"    env: {LEVEL: 3.10, DAY: 2024-01-02}\n"

func FuzzJobFile(f *testing.F) {
	proptest.Seeds(f, plainJob, "roles: {a: {command: x, replicas: 100000, procs: 100000}}", "roles: &r\n  <<: *r",
		"x-a: &a {command: [python, a.py], grace: 1m, keep_best: 'min:loss', preload: torch}\nroles:\n"+
			"  a: {<<: *a, replicas: 2, procs: 8, min_replicas: 1}\n"+
			"  b: {command: x, restart_args: --resume, service: yes, secrets: [A], ports: {web: 0}, retry_policy: "+
			"replica, resource: {cpu: 2, memory: 1G},\n"+
			"      mounts: 'type=bind,src=/a,dst=/b'}\nslurm: {time: '4:00:00'}")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := ReadJobFile(proptest.File(t, "job.yaml", text))
		if err != nil {
			if !strings.Contains(err.Error(), "job.yaml") {
				t.Error("the file is not named:", err)
			}
			return
		}
		// The job's record must hold what was accepted.
		var again spec.App
		data, err := json.Marshal(file.app)
		if err = errors.Join(err, json.Unmarshal(data, &again), again.Validate()); err != nil {
			t.Fatalf("%s: %v", data, err)
		}
		if twice, _ := json.Marshal(again); !bytes.Equal(twice, data) {
			t.Errorf("%s is stored as %s", data, twice)
		}
	})
}

func TestAJobFileReadsAlikeHoweverItIsSaved(t *testing.T) {
	for name, text := range map[string]string{
		"plain":         plainJob,
		"Notepad":       "\ufeff" + strings.ReplaceAll(plainJob, "\n", "\r\n"),
		"with markers":  "\n\n---\n" + plainJob + "...\n\n",
		"wider indents": strings.ReplaceAll(plainJob, "  ", "    "),
	} {
		app, err := readJob(t.TempDir(), text)
		if err != nil {
			t.Fatal(name, err)
		}
		role := app.Roles[0]
		if app.Name != "café" || role.Args[1] != "echo one\necho two\n" || role.Env["LEVEL"] != "3.10" ||
			role.Env["DAY"] != "2024-01-02" {
			t.Errorf("%s: %+v", name, app)
		}
	}
}
