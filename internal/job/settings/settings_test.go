package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/corral-ml/corral/internal/job/coordinator"
	"github.com/corral-ml/corral/spec"
)

func command(line string) Run {
	words := strings.Fields(line)
	return Of(spec.App{Roles: []spec.Role{{Entrypoint: words[0], Args: words[1:]}}})
}

func training(config string, role spec.Role) Run {
	role.Entrypoint, role.Args = "python", []string{"-m", "worker"}
	role.Env = map[string]string{coordinator.TrainerVariable: "fit", "API_KEY": "made-up-1"}
	app := spec.App{Roles: []spec.Role{role}, Metadata: Metadata([]byte(config), role)}
	delete(role.Env, "API_KEY") // as a submit does
	return Of(app)
}

func TestACommandIsReadAsFlags(t *testing.T) {
	for line, want := range map[string]string{
		"python -u train.py --lr 0.1 --amp --shift -1 --tag=a": "train.py: lr=0.1 amp=true shift=-1 tag=a",
		"python -m pkg.train data +model.depth=3 --sizes 1 2":  "pkg.train: args=data model.depth=3 sizes=1 2",
		"./run.sh --set a=1 --config base.py --fast":           "./run.sh: set=a=1 config=base.py fast=true",
	} {
		if run := command(line); run.Program+": "+Sentence(run.Settings) != want+" workers=1x1" {
			t.Errorf("%s gives %v", line, run)
		}
	}
}

func TestOnlyRunsOfOneProgramAreCompared(t *testing.T) {
	long := strings.Repeat("x", 500)
	var got []string
	differences := Differences([]Run{
		training(`{"lr": 0.1, "model": {"kind": "cnn", "depth": 2}}`, spec.Role{}),
		command("python a.py --lr 5"),
		training(`{"lr": 0.1, "model": {"kind": "mlp", "depth": 2}, "amp": true}`, spec.Role{Procs: 2}),
	})
	for _, each := range differences {
		got = append(got, Sentence(each))
	}
	want := []string{"model/kind=cnn workers=1x1", "", "amp=true model/kind=mlp workers=1x2"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	differences = Differences([]Run{training(`"`+long+`1"`, spec.Role{}), training(`"`+long+`2"`, spec.Role{})})
	if len(differences[0]) != 1 || len(differences[0][0].Value) > 150 {
		t.Errorf("long values that differ at their ends give %v", differences)
	}
}

func TestAConfigKeepsNoSecretAndStaysSmall(t *testing.T) {
	t.Setenv("LOGIN", "made-up-2")
	config := `{"a": "made-up-1", "b": ["made-up-2"], "hub": {"token": "made-up-3"}, ` +
		`"db": "postgres://me:made-up-4@host", "max_tokens": 5}`
	got := Sentence(training(config, spec.Role{Secrets: []string{"LOGIN"}}).Settings)
	if got != "a=*** b=*** db=*** hub/token=*** max_tokens=5 workers=1x1" {
		t.Errorf("got %s", got)
	}
	var fields []string
	for i := range 10000 {
		fields = append(fields, fmt.Sprintf(`"class%d": %[1]d`, i))
	}
	if kept := len(Metadata([]byte("{"+strings.Join(fields, ",")+"}"), spec.Role{})); kept < 500 || kept > 2000 {
		t.Errorf("%d values are kept", kept)
	}
}
