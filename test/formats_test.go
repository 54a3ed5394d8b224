package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/storage"
	"github.com/corral-ml/corral/internal/training/checkpoint"
)

// testdata/formats is the folder /home/me of a user who ran a job and two searches, and shown/ is what the commands
// said then.
const (
	sampleJob      = "state/jobs/local/digits-ufbx2voy/"
	sampleRun      = "project/runs/digits/"
	sampleManifest = sampleRun + "checkpoint-000003-pwisng.json"
)

// newSampleUser has the recorded folder for a home.
func newSampleUser(t *testing.T) *user {
	u := newUser(t)
	u.check(os.CopyFS(u.dir, os.DirFS("testdata/formats")))
	u.env = append(u.env, "CORRAL_HOME="+filepath.Join(u.dir, "state"))
	u.write("state/searches/rates/search.json", strings.ReplaceAll(u.read("state/searches/rates/search.json"),
		"/home/me", u.dir))
	return u
}

// holds checks that the JSON got has all that the file has. A later release may add fields.
func (u *user) holds(got any, file string) {
	u.Helper()
	var actual, want map[string]any
	u.check(json.Unmarshal([]byte(`{"":`+strings.ReplaceAll(fmt.Sprint(got), u.dir, "/home/me")+"}"), &actual))
	u.check(json.Unmarshal([]byte(`{"":`+u.read(file)+"}"), &want))
	added := cmp.FilterPath(func(path cmp.Path) bool {
		entry, isEntry := path.Last().(cmp.MapIndex)
		return isEntry && func(old, _ reflect.Value) bool { return !old.IsValid() }(entry.Values())
	}, cmp.Ignore())
	if diff := cmp.Diff(want, actual, added); diff != "" {
		u.Errorf("%s:\n%s", file, diff)
	}
}

func TestARecordedJobOpensWhole(t *testing.T) {
	u := newSampleUser(t)
	for _, command := range []string{"status", "describe", "metrics"} {
		u.holds(&u.corral(0, command, "--json", "digits").stdout, "shown/"+command+".json")
	}
	log := u.corral(0, "log", "digits")
	u.matches(&log.stdout, `\Astep 1\nstep 2\nout of luck\nstep 3\n\z`)
	u.matches(&log.stderr, `^corral: rank 0 \(train/0\) on box exited with code 1; restarting`)

	dir := jobdir.Dir(filepath.Join(u.dir, sampleJob))
	record, err := dir.Record()
	u.check(err)
	data, err := json.Marshal(record)
	u.check(err)
	u.holds(string(data), sampleJob+"job.json")
	events, err := dir.Events()
	u.check(err)
	data, err = journal.Encode(events...)
	if strings.TrimSpace(string(data)) != strings.TrimSpace(u.read(sampleJob+"journal.0.jsonl")) {
		t.Errorf("the journal reads as\n%s%v", data, err)
	}
}

func TestARecordedRunResumes(t *testing.T) {
	u := newSampleUser(t)
	u.write("resume.py", "from corral import train\nprint((train.get_checkpoint() / 'step').read_text())")
	u.matches(&u.corral(0, "run", "--storage", "project/runs", "--name", "digits", "resume.py").stdout, `\A3\n\z`)
	manifest, err := checkpoint.ReadManifest(t.Context(), storage.Folder(filepath.Join(u.dir, sampleRun)),
		"checkpoint-000003-pwisng")
	u.check(err)
	data, err := json.Marshal(manifest)
	u.check(err)
	u.holds(string(data), sampleManifest)
}

func TestRecordedSearchesOpenWholeAndResume(t *testing.T) {
	u := newSampleUser(t)
	for _, name := range []string{"rates", "pick"} {
		u.holds(&u.corral(0, "search", "show", "--json", "--all", name).stdout, "shown/"+name+".json")
	}
	u.corral(0, "search", "resume", "rates", "--max-trials", "3")
	u.matches(&u.corral(0, "search", "export", "rates").stdout,
		`\A.*\n0,trained,3,0.75,.*\n1,trained,2,0.25,.*\n2,trained,1,0.5,.*\n\z`)
}

func TestANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ file, command string }{
		{sampleJob + "job.json", "status digits"},
		{sampleJob + "job.json", "delete digits"},
		{sampleJob + "journal.0.jsonl", "status digits"},
		{sampleJob + "logs/train/0/index", "log digits"},
		{sampleJob + "logs/train/0/attempt-1/rank-0.reports", "metrics digits"},
		{sampleManifest, "run --storage project/runs --name digits resume.py"},
		{"state/searches/rates/search.json", "search resume rates"},
		{"state/searches/rates/journal.jsonl", "search resume rates --max-trials 3"},
	} {
		t.Run(c.command+" "+filepath.Base(c.file), func(t *testing.T) {
			u := newSampleUser(t)
			u.write("resume.py", "from corral import train\ntrain.get_checkpoint()")
			const unlisted = sampleRun + "checkpoint-000001-aaaaaa/step" // a newer run may commit it otherwise
			u.write(unlisted, "1")
			old, err := os.ReadFile(filepath.Join(u.dir, c.file))
			u.check(err)
			newer := regexp.MustCompile(`("v": ?)1`).ReplaceAll(old, []byte("${1}2"))
			format := "2"
			if filepath.Base(c.file) == "index" {
				newer[26], format = 3, "3"
			}
			u.write(c.file, string(newer))
			command := u.start(strings.Fields(c.command)...)
			if command.code() == 0 {
				t.Error("it succeeds")
			}
			u.matches(&command.stderr, `was written by a newer Corral \(format `+format+`\); upgrade`)
			now, _ := os.ReadFile(filepath.Join(u.dir, c.file))
			if !bytes.Equal(now, newer) || u.read(unlisted) != "1" {
				t.Error("something has been changed")
			}
		})
	}
}
