package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/corral-ml/corral/spec"
)

// A dashboard is a running corral ui.
type dashboard struct {
	*command
	origin, token string
}

func (u *user) dashboard() dashboard {
	ui := u.start("ui", "--port", "0")
	u.await("its address", func() bool { return strings.HasSuffix(ui.stdout.String(), "\n") })
	origin, token, _ := strings.Cut(strings.TrimSpace(ui.stdout.String()), "/?")
	return dashboard{ui, origin, token}
}

// shows waits for a path's answer to match.
func (d dashboard) shows(path, pattern string) {
	d.user.Helper()
	var body []byte
	if !eventually(func() bool {
		response, err := http.Get(d.origin + "/api" + path + "&" + d.token)
		d.user.check(err)
		defer response.Body.Close()
		body, _ = io.ReadAll(response.Body)
		return regexp.MustCompile(pattern).Match(body)
	}) {
		d.user.Fatalf("%s never matched %q: %s", path, pattern, body)
	}
}

func (d dashboard) stop() {
	d.user.check(d.Process.Signal(syscall.SIGTERM))
	d.exits(0)
}

func pathOf(handle string) string { return "/jobs/" + strings.Replace(handle, "://corral", "", 1) }

// browsed gains the clusters with their build tag. Each looks at the running job and pool below in a browser.
var browsed = map[string]func(ui dashboard, job, pool string){}

func init() {
	conformance["the dashboard follows it"] = func(u *user, b backEnd) {
		u.write("train.py", `import os, signal
from corral import train
train.report({"step": 1, "loss": 0.25})
if os.environ["RANK"] == "1":
    print("hello from afar")
while True: signal.pause()`)
		job := u.detach("-s", b.name, "-j", "2x1", "train.py")
		pool := strings.TrimSpace(u.corral(0, "pool", "start", "-s", b.name, "--cpu", "1").stdout.String())
		ui := u.dashboard()
		ui.shows(pathOf(job)+"?", `("state":"RUNNING","usage":\{"rank":\d,"cpu":[\d.]+,"memory":[1-9].*){2}`)
		ui.shows(pathOf(job)+"/curves?role=train&rank=1", `"steps":\[1\],.*"values":\[0.25\]`)
		ui.shows(pathOf(job)+"/find?q=afar", `"replica":1,"rank":1,.*"hello from afar"`)
		ui.shows(pathOf(pool)+"/pool?", `"free":\{"CPU":1`)
		if browse := browsed[b.name]; browse != nil {
			browse(ui, job, pool)
		}
		u.corral(0, "cancel", job)
		u.corral(0, "pool", "stop", pool)
		ui.shows("/jobs?", `"counts":\{"CANCELLED":2\}`)
		ui.shows(pathOf(job)+"/log?role=train&replica=1&rank=1", `"hello from afar"`)
		ui.stop()
		if left, _ := os.ReadDir(filepath.Join(u.dir, ".state/cache/mirrors")); len(left) > 0 {
			u.Errorf("it has left %v", left)
		}
	}
}

func TestAListOfManyJobsIsTheSameFromItsCache(t *testing.T) {
	u := newUser(t, "fails.py", "raise ValueError('bad')", "empty.py", "")
	jobs := filepath.Join(".state", "jobs", "local")
	for code, script := range []string{"empty.py", "fails.py"} {
		u.corral(code, "run", script)
		id := u.status("last").Handle.ID
		for number := range 60 {
			own := fmt.Sprint("copy-", code, "-", number)
			for _, name := range []string{"job.json", "journal.0.jsonl"} {
				u.write(filepath.Join(jobs, own, name), strings.ReplaceAll(u.read(filepath.Join(jobs, id, name)), id,
					own))
			}
		}
	}
	list := func() string { return u.corral(0, "list", "--json").stdout.String() }
	read, cache := list(), ".state/cache/ended.cbor"
	if u.read(cache) == "" || list() != read {
		t.Fatal("there is no cache, or it gives another list")
	}
	u.write(cache, u.read(cache)[:500])
	if list() != read {
		t.Error("a damaged cache changes the list")
	}
	u.corral(0, "delete", "copy-0-0")
	var statuses []spec.AppStatus
	u.check(json.Unmarshal([]byte(list()), &statuses))
	if len(statuses) != 121 {
		t.Errorf("%d jobs are listed after a delete", len(statuses))
	}
}
