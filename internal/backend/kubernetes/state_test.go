package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/corral-ml/corral/internal/store/jobdir"
	"github.com/corral-ml/corral/internal/store/journal"
	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/spec"
)

func TestARecordedStateOpensAndANewerOneIsRefused(t *testing.T) {
	var state core.ConfigMap
	if sample, _ := os.ReadFile("testdata/configmap.json"); json.Unmarshal(sample, &state) != nil {
		t.Fatal("the sample cannot be read")
	}
	record, err := recordIn(state)
	if err != nil || record.Handle.String() != "kubernetes://corral/digits-ufbx2voy" || record.App.Roles[0].Args[0] != "train.py" || len(record.Request.Tasks) != 1 {
		t.Fatalf("got %+v, %v", record, err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/log"):
			http.ServeFile(w, r, "testdata/pod.log")
		case strings.HasSuffix(r.URL.Path, "/configmaps/"+state.Name):
			_ = json.NewEncoder(w).Encode(state)
		default:
			_ = json.NewEncoder(w).Encode(core.PodList{})
		}
	}))
	defer server.Close()
	a, _ := newAPI(&rest.Config{Host: server.URL}, "", "default")
	dir, now := jobdir.Dir(t.TempDir()), new(look)
	err = now.ask(t.Context(), a, dir, record)
	events, _ := dir.Events()
	if again, _ := journal.Encode(events...); err != nil || now.State != "" || string(again) != state.Data["journal.0.jsonl"] || journal.Replay(record.App, events).State != spec.Succeeded {
		t.Errorf("got %+v and %s, %v", now, again, err)
	}
	lines, err := new(feed).read(t.Context(), a, "pod")
	var output string
	for _, line := range lines {
		output += fmt.Sprintf("%d %s %s", line.Source.Attempt, line.Source.Stream, line.Data)
	}
	if output != "0 stdout step 1\n0 stdout step 2\n0 stderr out of luck\n1 stdout step 3\n" {
		t.Errorf("got %q, %v", output, err)
	}

	for key, text := range state.Data {
		state.Data[key] = strings.ReplaceAll(text, `"v":1`, `"v":2`)
	}
	if _, err := recordIn(state); !versions.IsNewer(err) {
		t.Error("a pod:", err)
	}
	if err := now.ask(t.Context(), a, dir, record); !versions.IsNewer(err) {
		t.Error("a client:", err)
	}
}
