package test

import (
	"strings"
	"testing"
)

// Every made-up credential here starts with this.
const madeUp = "made-up"

func init() {
	conformance["credentials in env"] = func(u *user, _ backEnd) {
		u.write("job.yaml", `
roles:
  a:
    command: echo a ${#WANDB_API_KEY} $WANDB_API_KEY $MAX_TOKENS ${#HF_TOKEN} $HF_TOKEN ${CORRAL_WITHHELD-unset}
    env: {WANDB_API_KEY: made-up-key, MAX_TOKENS: 512}
    setup: export HF_TOKEN=made-up-token
  b:
    command: echo b ${#WANDB_API_KEY} ${DB##*/} $(echo $DB | cut -d@ -f1)
    env: {WANDB_API_KEY: made-up-other-key, DB: "postgres://me:made-up-word@host/${replica_id}"}
`)
		run := u.run(0, "job.yaml")
		u.matches(&run.stdout, `a 11 \*\*\* 512 13 \*\*\* unset$`, `b 17 0 postgres://me:\*\*\*$`)
		shown := u.corral(0, "describe", "last").stdout.String()
		u.matches(shown, `env +MAX_TOKENS=512`, `secrets +DB WANDB_API_KEY$`)
		shown += run.stderr.String() + u.corral(0, "run", "--dryrun", "--json", "job.yaml").stdout.String()
		if strings.Contains(shown, madeUp) {
			u.Errorf("a credential shows in:\n%s", shown)
		}
		u.command("grep", "-r", "--exclude-dir=code", madeUp, u.variable("CORRAL_HOME")+"/jobs").start().exits(1)
		u.matches(&u.corral(2, "rerun", "last").stderr, "lacks CORRAL_SECRET_HF_TOKEN, WANDB_API_KEY, DB; export")
	}
}

// variable returns the value that the user's commands get.
func (u *user) variable(name string) (value string) {
	for _, entry := range u.env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

func TestARerunTakesCredentialsFromItsEnvironment(t *testing.T) {
	u := newUser(t, ".corralconfig", "[component:dist.ddp]\nenv = HF_TOKEN=made-up-1\n")
	u.matches(&u.run(0, "sh", "-c", "echo ${#HF_TOKEN}").stdout, "^9$")
	u.env = append(u.env, "HF_TOKEN=made-up-22")
	rerun := u.corral(0, "rerun", "last")
	u.matches(&rerun.stdout, "^10$")
	u.matches(&rerun.stderr, "come from this environment: HF_TOKEN$")
}

func TestASearchStoresNoCredential(t *testing.T) {
	u := newLoneUser(t, "space.json", `{"x": {"_type": "choice", "_value": [1, 2]}}`)
	u.corral(0, "search", "run", "--name", "a", "--space", "space.json", "--mode", "max", "--max_trials", "1",
		"--detach",
		"--env", "HF_TOKEN=made-up-1", "--", "sh", "-c", `echo ${#HF_TOKEN} $HF_TOKEN; echo 1 > $CORRAL_RESULTS`)
	u.corral(0, "search", "wait", "a")
	u.matches(&u.corral(2, "search", "resume", "a", "--max_trials", "2").stderr, "lacks HF_TOKEN; export")
	u.env = append(u.env, "HF_TOKEN=made-up-22")
	u.corral(0, "search", "resume", "a", "--max_trials", "2")
	u.matches(&u.command("sh", "-c", "cat corral-runs/*/*/trial.log").start().exits(0).stdout,
		`\A9 \*\*\*\n10 \*\*\*\n\z`)
	u.command("grep", "-r", madeUp, ".").start().exits(1)
}

func TestAPoolMasksItsDriversCredentials(t *testing.T) {
	u := newLoneUser(t, "driver.py", `
import os, corral
@corral.remote_class
class Teller:
    def tell(self):
        print("it is", os.environ["HF_TOKEN"])
corral.connect(env={"HF_TOKEN": "made-" + "up-1"})
Teller().tell()
`)
	u.python("driver.py").start().exits(0)
	u.matches(&u.corral(0, "log", "last").stdout, `it is \*\*\*$`)
	u.command("grep", "-r", madeUp, ".").start().exits(1)
}

func TestThePythonRunnerSchedulesADryRunWithItsCredentials(t *testing.T) {
	u := newUser(t, "driver.py", `
from corral.runner import get_runner
runner = get_runner()
info = runner.dryrun_component("utils.sh", ["--env", "HF_TOKEN=made-up-1", "sh", "-c", "echo ${#HF_TOKEN}"])
print(info, *runner.log_lines(runner.wait(runner.schedule(info)) and "last", "sh"), sep="\n")
`)
	output := u.python("driver.py").start().exits(0).stdout.String()
	u.matches(output, "^9$")
	if strings.Contains(output, madeUp) {
		t.Errorf("the dry run shows it: %s", output)
	}
}
