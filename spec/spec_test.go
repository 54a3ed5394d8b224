package spec_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

func TestNamedResources(t *testing.T) {
	for name, want := range map[string][3]int{
		"aws_t3.medium": {2, 0, 3932}, "aws_p4d.24xlarge": {96, 8, 1132416}, "gpu.xlarge": {64, 8, 262144},
		"cpu.nano": {1, 0, 512}, "NULL": {-1, -1, -1},
	} {
		if r, err := spec.NamedResource(name); err != nil || [3]int{r.CPU, r.GPU, r.MemMB} != want {
			t.Errorf("%s is %+v, %v; want %v", name, r, err, want)
		}
	}
	first, _ := spec.NamedResource("aws_trn1.32xlarge")
	clear(first.Devices)
	if again, _ := spec.NamedResource("aws_trn1.32xlarge"); again.Devices["aws.amazon.com/neurondevice"] != 16 {
		t.Errorf("a caller changed the registry: %v", again.Devices)
	}
}

func TestHandles(t *testing.T) {
	for _, text := range []string{"", "job", "local://", "local://job", "local://corral/", "://corral/job"} {
		if _, err := spec.ParseHandle(text); !errors.As(err, new(*spec.HandleError)) {
			t.Errorf("ParseHandle(%q) gave %v", text, err)
		}
	}
	proptest.Check(t, func(t *rapid.T) {
		want := spec.Handle{
			Scheduler: rapid.StringMatching(`\w+`).Draw(t, "scheduler"),
			ID:        rapid.StringMatching(`[^/]+`).Draw(t, "id"),
		}
		if got, err := spec.ParseHandle(want.String()); got != want || err != nil {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestOnlyBracedMacrosExpand(t *testing.T) {
	macros := spec.Macros{AppID: "${replica_id}", ReplicaID: 3}
	role := spec.Role{
		Args:     []string{"${app_id}/${replica_id}", "$${app_id}"},
		Metadata: map[string]any{"a": []any{"${replica_id}", 1}},
	}
	got := macros.Apply(role)
	diff := cmp.Diff(spec.Role{
		Args: []string{"${replica_id}/3", "${app_id}"}, Metadata: map[string]any{"a": []any{"3", 1}},
	}, got)
	if diff != "" {
		t.Error(diff)
	}
	if role.Args[1] != "$${app_id}" {
		t.Error("Apply changed its argument")
	}
	proptest.Check(t, func(t *rapid.T) {
		text := proptest.Soup("$", "$$", "{", "}", "${", "$app_id ", "${HOME}", "\\", "é").Draw(t, "text")
		if got := macros.Apply(spec.Role{Args: []string{text}}).Args[0]; got != text {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestMounts(t *testing.T) {
	got, err := spec.ParseMounts(
		"type=bind,source=~/d,target=/d,readonly,type=volume,src=v,dst=/v,type=device,src=/dev/x", "/home/u")
	want := []spec.Mount{
		{Type: spec.BindMount, Src: "/home/u/d", Dst: "/d", ReadOnly: true},
		{Type: spec.VolumeMount, Src: "v", Dst: "/v"},
		{Type: spec.DeviceMount, Src: "/dev/x", Dst: "/dev/x", Permissions: "rwm"},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
	proptest.Check(t, func(t *rapid.T) {
		text := proptest.Soup("type=bind,", "type=device,", "type=x,", "src=/a,", "dst=/b,", "readonly,", "perm=rx,",
			"=", "src=/a,dst=/b,").Draw(t, "text")
		mounts, err := spec.ParseMounts(text, "")
		role := spec.Role{Name: "r", Entrypoint: "x", NumReplicas: 1, Mounts: mounts}
		if err == nil && role.Validate() != nil {
			t.Fatalf("%q parsed to the invalid %+v", text, mounts)
		}
	})
}

func TestRunOptions(t *testing.T) {
	options := spec.RunOptions{
		{Name: "queue", Type: spec.StringOption, Required: true},
		{Name: "node_count", Type: spec.IntOption, Default: 1},
		{Name: "share", Type: spec.FloatOption}, {Name: "spot", Type: spec.BoolOption},
		{Name: "zones", Type: spec.ListOption}, {Name: "labels", Type: spec.MapOption},
	}
	want := spec.RunConfig{
		"queue": "q", "node_count": 1, "share": 0.5, "spot": true, "zones": []string{"a", "b"},
		"labels": map[string]string{"k": "v:1"},
	}
	var stored spec.RunConfig
	if data, err := json.Marshal(want); err != nil || json.Unmarshal(data, &stored) != nil {
		t.Fatal("the config has no JSON form")
	}
	for _, given := range []spec.RunConfig{
		{"queue": "q", "share": "0.5", "spot": "True", "zones": "a;b", "labels": "k:v:1"}, stored,
	} {
		got, err := options.Resolve(given)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Error(err, diff)
		}
	}
	for _, given := range []spec.RunConfig{
		{}, {"queue": 1}, {"queue": "q", "qeue": "q"}, {"queue": "q", "nodeCount": "1.5"},
		{"queue": "q", "nodeCount": 1, "node_count": 2},
	} {
		if _, err := options.Resolve(given); !errors.As(err, new(*spec.OptionError)) {
			t.Errorf("Resolve(%v) gave %v", given, err)
		}
	}
}

func TestValidate(t *testing.T) {
	for problem, spoil := range map[string]func(*spec.App, *spec.Role){
		"no roles": func(a *spec.App, _ *spec.Role) { a.Roles = nil },
		"share the variable": func(a *spec.App, r *spec.Role) {
			a.Roles = append(a.Roles, *r)
			a.Roles[1].Name = "A_b"
		},
		"every role is a service": func(_ *spec.App, r *spec.Role) { r.Service = true },
		"cannot hold a slash":     func(_ *spec.App, r *spec.Role) { r.Name = "../x" },
		"number of replicas":      func(_ *spec.App, r *spec.Role) { r.NumReplicas = 0 },
		"not UTF-8":               func(_ *spec.App, r *spec.Role) { r.Args = []string{"\xff"} },
		"unknown retry policy":    func(_ *spec.App, r *spec.Role) { r.RetryPolicy = "always" },
		`name ("KEY") cannot`:     func(_ *spec.App, r *spec.Role) { r.Secrets = []string{"KEY=value"} },
		"both a secret and in env": func(_ *spec.App, r *spec.Role) {
			r.Secrets, r.Env = []string{"K"}, map[string]string{"K": "v"}
		},
		"each must be from 0 to":    func(_ *spec.App, r *spec.Role) { r.Resource.GPU = -2 },
		"a number up to 65535 or 0": func(_ *spec.App, r *spec.Role) { r.Ports = map[string]int{"p": 70000} },
	} {
		app := spec.App{Name: "app", Roles: []spec.Role{{Name: "a-b", Entrypoint: "x", NumReplicas: 1}}}
		if err := app.Validate(); err != nil {
			t.Fatal(err)
		}
		spoil(&app, &app.Roles[0])
		if err := app.Validate(); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("got %v, want %q", err, problem)
		}
	}
}
