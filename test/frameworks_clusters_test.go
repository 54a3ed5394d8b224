//go:build clusters

package test

import "testing"

func TestSlurmEndsOrdinaryScriptsWithTheirLocalWeights(t *testing.T) {
	t.Parallel()
	for o, shape := range map[*ordinary]string{finetune: "2x1", classifier: "1x2", languageModel: "2x1"} {
		t.Run(o.script, func(t *testing.T) {
			u := newUser(t)
			weights := o.copyTo(u)
			u.onSlurm("slurm")
			o.survivesAKill(u, weights, "-j", shape, "--gpu", "0")
		})
	}
}

// Lightning would take one process under srun for the first of a group that Slurm has started, and train on one device.
func TestSlurmLetsLightningStartItsOwnProcesses(t *testing.T) {
	u := newUser(t)
	weights := classifier.copyTo(u)
	u.onSlurm("slurm")
	u.matches(&u.run(0, "--env", "OMP_NUM_THREADS=1", "classifier.py", "out", "--devices", "2").stdout, weights)
}

func TestSlurmRestartsWarmBehindAShellScript(t *testing.T) {
	u := newUser(t, "train.py", diesOnce, "run.sh", `python train.py "$@"`)
	u.onSlurm("slurm")
	run := u.run(0, "-j", "1x2", "--gpu", "0", "--max_retries", "1", "bash", "run.sh", "x")
	u.matches(&run.stdout, `attempt 0 warm 1 \['x'\]`, `attempt 1 warm 0 \['x'\]`, `attempt 1 warm 1 \['x'\]`)
	u.startedWarmInPeace(run)
}

func TestSlurmHidesItsTasksFromActors(t *testing.T) {
	u := newUser(t, "driver.py", `
import corral, os
corral.connect("slurm")
print(corral.Executor(1).submit(lambda: [os.getenv(f"SLURM_{name}", "").isdigit()
    for name in ("JOB_ID", "NTASKS", "PROCID")]).result())`)
	u.onSlurm("slurm")
	u.matches(&u.python("driver.py").start().exits(0).stdout, `^\[True, False, False\]$`)
	u.awaitJobs() // a driver does not wait for Slurm to take its pool down
}
