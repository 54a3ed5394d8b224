package component

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/spec"
)

func readJob(dir, text string, args ...string) (spec.App, error) {
	path := filepath.Join(dir, "job.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return spec.App{}, err
	}
	file, err := ReadJobFile(path)
	if err != nil {
		return spec.App{}, err
	}
	app, _, err := file.Build(args)
	return app, err
}

func TestJobFile(t *testing.T) {
	got, err := readJob(t.TempDir(), `
x-shared: &shared
  max_retries: 3
  env: {LEVEL: 3.10}
roles:
  learner:
    <<: *shared
    command: [python, learn.py, --lr, 3e-4, null, ""]
    replicas: 2
    procs: 8
    resource: {cpu: 32, gpu: 8, memory: 200GiB}
    grace: 0
    timeout: 4:00:00
    preload: [torch, pandas]
  simulator:
    <<: *shared
    command: ./simulate --connect "$CORRAL_HOSTS_LEARNER"
    max-retries: 9
    retry_policy: replica
    service: true
    resource: cpu.nano
    secret: TOKEN
`, "--env", "A=1")
	env := map[string]string{"LEVEL": "3.10", "A": "1"}
	want := spec.App{Name: "job", Roles: []spec.Role{{
		Name: "learner", Entrypoint: "python", Args: []string{"learn.py", "--lr", "3e-4", "null", ""}, Env: env,
		NumReplicas: 2, Procs: 8,
		Resource: spec.Resource{CPU: 32, GPU: 8, MemMB: 204800}, MaxRetries: 3, Grace: new(spec.Duration),
		Timeout: spec.Duration(4 * time.Hour), Preload: "torch,pandas",
	}, {
		Name: "simulator", Entrypoint: "sh", Args: []string{"-c", `./simulate --connect "$CORRAL_HOSTS_LEARNER"`},
		Env: env, NumReplicas: 1, Service: true,
		Resource: spec.Resource{CPU: 1, MemMB: 512}, MaxRetries: 9, RetryPolicy: spec.RetryReplica,
		Secrets: []string{"TOKEN"},
	}}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestJobFileErrorsHaveTheirLine(t *testing.T) {
	const role = "roles:\n  a:\n    command: [x]\n"
	for text, want := range map[string]string{
		"":                                       "job.yaml is empty",
		"- a":                                    ":1: the file must hold",
		"name: a":                                ":1: the app has no roles",
		"roles:\n  a:\n\tcommand: x":             "line 3 is indented with a tab",
		"roles:\n  a: {replicas: 1}":             `:2: role "a": it has no command`,
		"roles:\n  a:\n    command: []":          ":3: command: it is empty",
		"roles:\n  a:\n    command: [x, {a: b}]": ":3: item 2 of command must be a single value",
		"roles: &r\n  <<: *r": ":1: it is nested beyond the limit of 200 levels, " +
			"or its aliases never end",
		role + "  a: {command: y}":           `:4: "a" is given twice; the first is on line 2`,
		role + "    replicas: 0":             ":4: replicas must be at least 1",
		role + "    replicas: 1.5":           ":4: replicas must be a whole number",
		role + "    env: {A: }":              ":4: A has no value",
		role + "    setup: !x y":             ":4: setup starts with the YAML tag !x",
		role + "    resource: gpu.smal":      `:4: resource: unknown resource "gpu.smal"; did you mean "gpu.small"?`,
		role + "    resource:\n      mem: 1": `:5: unknown key "mem" in resource`,
		role + "    retry_policy: rol":       `:4: retry_policy: unknown retry policy "rol"; did you mean "role"?`,
		role + "slrum: {}":                   `:4: unknown key "slrum" in the file; did you mean "slurm"?`,
		role + "---\nname: b":                ":4: a second document",
	} {
		if _, err := readJob(t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAnyTextGivesAValidAppOrNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	proptest.Check(t, func(t *rapid.T) {
		text := "roles:\n  a:\n    command: x\n" + proptest.Soup(
			"\n", "\n    ", "\n  ", "env: ", "resource: ", "procs: ", "command: ", "<<: ", "&x ", "*x ", "[", "]", "{",
			"}", ", ", "- ", "2", "b: ", "? ", "---",
		).Draw(t, "text")
		app, err := readJob(dir, text)
		if err == nil && app.Validate() != nil || err != nil && !strings.Contains(err.Error(), "job.yaml:") {
			t.Fatalf("got %+v, %v", app, err)
		}
	})
}
