//go:build slow || clusters

package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
)

// An ordinary script has no word of Corral in it. It takes its output folder, and prints a digest of its final weights.
type ordinary struct {
	script string
	flags  []string
	// preloads and resumes are what Corral and the script say after a kill at the 13th step.
	preloads, resumes string

	once    sync.Once
	weights string
}

var (
	finetune = &ordinary{
		script: "finetune.py", preloads: "torch, transformers", resumes: `resuming from \S+/checkpoint-10,`,
	}
	classifier = &ordinary{
		script: "classifier.py", preloads: "lightning, torch", resumes: `resuming from \S+/epoch=0-step=8.ckpt,`,
	}
	accelerated   = &ordinary{script: "accelerated.py", preloads: "accelerate, torch", resumes: "resuming from out"}
	languageModel = &ordinary{
		script: "language_model.py", flags: []string{"--restart_args=--init_from=resume"},
		preloads: "torch", resumes: "resuming from step 10",
	}
)

// copyTo gives the user the script, and returns the weights of an undisturbed, cold run on two local ranks.
func (o *ordinary) copyTo(u *user) string {
	u.Helper()
	u.check(os.CopyFS(u.dir, os.DirFS("testdata/frameworks")))
	o.once.Do(func() {
		run := u.corral(0, "run", "-j", "2", "--preload", "none", o.script, "cold")
		o.weights = regexp.MustCompile(`weights 2 \w{64}`).FindString(run.stdout.String())
	})
	if o.weights == "" {
		u.Fatalf("%s did not train on two ranks", o.script)
	}
	return o.weights
}

// survivesAKill checks that the script starts warm, resumes, and ends with those weights.
func (o *ordinary) survivesAKill(u *user, weights string, flags ...string) {
	u.Helper()
	flags = slices.Concat(flags, o.flags, []string{"--max_retries", "1", "--env", "FAULT=kill 13", o.script, "out"})
	run := u.run(0, flags...)
	u.matches(&run.stdout, `^\[rank 0\] `+weights, `^\[rank 1\] `+weights)
	u.matches(fmt.Sprint(&run.stdout, &run.stderr), "warm start: preloaded "+o.preloads+"$", "rank 1 .* SIGKILL",
		o.resumes)
	u.startedWarmInPeace(run)
}

func (u *user) startedWarmInPeace(run *command) {
	u.Helper()
	said := regexp.MustCompile(`(?i)corral: (warning|cold start).*|.*srun.*`).FindString(run.stderr.String())
	if said != "" {
		u.Error(said)
	}
}
