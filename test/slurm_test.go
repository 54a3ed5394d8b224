//go:build clusters

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/spec"
)

func init() {
	backEnds["slurm"] = backEnd{
		adopt:      func(u *user) { u.onSlurm("slurm") },
		keepQueued: func(*user) ([]string, func()) { return []string{"-cfg", "sbatch=--hold"}, func() {} },
		remains:    func(u *user, id string) string { return u.shell("squeue -h --name " + id) },
	}
}

func (u *user) onSlurm(name string) string {
	dir := u.onCluster(name, "[cli:run]\nscheduler = slurm\n")
	// Ranks reach each other through the nodes' own interfaces.
	u.env = slices.DeleteFunc(u.env, func(entry string) bool { return strings.HasPrefix(entry, "GLOO_") })
	u.env = append(u.env, "SLURM_CONF="+dir+"/etc/slurm.conf", "PATH="+u.dir+"/bin:"+dir+"/bin:"+os.Getenv("PATH"))
	return dir
}

func TestSlurmRunsTheCodeAndConfigAsTheyWereAtSubmit(t *testing.T) {
	u := newUser(t,
		"train.py", `import pkg.helper, sys
print('script', pkg.helper.WORD, *(open(name).read() for name in sys.argv[1:]))`,
		"input", "old", "c.yaml", "config", "second.sh", "echo second then",
		"pkg/__init__.py", "", "pkg/helper.py", "WORD = 'then'", "pkg/__main__.py",
		"from . import helper; print('module', helper.WORD)",
		"run.sh", "#!/bin/sh\ncd $(dirname $0); echo wrapper then; bash second.sh; python train.py input c.yaml | "+
			"tee out",
		"job.yaml", `roles:
  a: {command: [python, train.py, input, c.yaml]}
  b: {command: [python, -m, pkg]}
  c: {command: [./run.sh]}`)
	u.onSlurm("slurm")
	job := u.detach("-cfg", "sbatch=--hold", "job.yaml")
	u.await("the reason", func() bool { return strings.Contains(u.status(job).Message, "(JobHeld") })
	u.matches(u.shell("squeue -h -o %i --name "+idOf(job)), `\A\d+\z`) // roles that are alike make one plain job
	for _, name := range []string{
		"train.py", "pkg/helper.py", "pkg/__main__.py", "run.sh", "second.sh", "input", "c.yaml",
	} {
		u.write(name, "edited")
	}
	u.shell("scontrol release $(squeue -h -o %i --name " + idOf(job) + ")")
	u.matches(&u.corral(0, "log", "-t", job).stdout, `^\[a/0\] script then edited config$`, `^\[b/0\] module then$`,
		`^\[c/0\] wrapper then$`, `^\[c/0\] second then$`, `^\[c/0\] script then edited config$`)
	u.matches(u.read("out"), "script then")
}

func TestSlurmKeepsItsCodeAndSeesItsOwnFilesThroughWarmRestarts(t *testing.T) {
	u := newUser(t, "c.yaml", "submitted", "own.yaml", "stale", "made.yaml", "stale", "model.pt", "stale", "train.py", `
import decimal, os, pathlib, time
here, attempt = pathlib.Path(__file__).parent, os.environ["CORRAL_ATTEMPT"]
print(attempt, *((here / name).read_text().strip() for name in ("c.yaml", "own.yaml", "made.yaml", "model.pt")))
if attempt == "0":
    for name in "own.yaml", "model.pt", "up":
        (here / name).write_text("own")
    while not os.path.exists("open"):
        time.sleep(0.01)
    raise KeyError("as submitted")`)
	u.onSlurm("slurm")
	job := u.detach("--max_retries", "1", "--preload", "decimal", "--setup", "echo made > made.yaml", "train.py")
	u.awaitFiles("up")
	u.write("c.yaml", "edited")
	u.write("train.py", "import edited")
	u.write("open", "")
	log := u.corral(0, "log", "-t", job)
	u.matches(&log.stdout, "^0 submitted stale made stale$", "^1 submitted own made own$",
		`raise KeyError\("as submitted"\)`, "c.yaml has changed")
	u.matches(&log.stderr, "warm start: preloaded decimal")
	u.corral(0, "delete", job)
	u.matches(u.read("model.pt"), "own")
}

func TestSlurmTakesATrainersSetUpFromItsRunOptions(t *testing.T) {
	u := newUser(t, "made.yaml", "stale", "env/python", "#!/bin/sh\nOWN=yes exec $REAL \"$@\"", "driver.py", `
import os, sys
from corral import train
def work():
    import torch.distributed as dist
    return dist.get_world_size(), os.environ["OWN"], open("made.yaml").read().strip()
sys.modules["torch"] = None  # the driver has none
setup = f"echo made > made.yaml; export REAL={sys.executable} PATH=$PWD/env:$PATH"
print(train.Trainer(work, num_workers=2, scheduler="slurm", cfg={"setup": setup}).fit().returns[1])`)
	u.onSlurm("slurm")
	u.matches(&u.python("driver.py").start().exits(0).stdout, `^\(2, 'yes', 'made'\)$`)
}

func TestSlurmImportsAModuleThatTheJobBuilt(t *testing.T) {
	u := newUser(t, "train.py", "import built")
	u.onSlurm("slurm")
	u.matches(&u.run(0, "--setup", "echo 'print(1)' > built.py", "train.py").stdout, "^1$")
}

func TestSlurmCancelsAJobInItsSetUpLines(t *testing.T) {
	u := newUser(t)
	u.onSlurm("slurm")
	job := u.detach("-cfg", "setup=echo yes > begun; sleep 600", "true")
	u.awaitFiles("begun")
	u.matches(&u.corral(0, "cancel", job).stderr, "was cancelled")
}

func TestSlurmOptionsArriveAsData(t *testing.T) {
	u := newUser(t, "job.yaml", `
roles:
  a: {command: 'echo $LOADED $FROM_SRUN; scontrol show job $SLURM_JOB_ID', resource: {cpu: 3, memory: 300}}
slurm:
  partition: main
  time: "0:10:00"
  comment: "it's $(touch injected)\n#SBATCH --hold"
  setup: |
    export LOADED='module loaded'
  sbatch: --nice=7
  srun: --export=ALL,FROM_SRUN=step
`)
	u.onSlurm("slurm")
	run := u.run(0, "job.yaml")
	u.matches(&run.stdout, "^module loaded step$", "TimeLimit=00:10:00", "Nice=7", `Comment=it's \$\(touch injected\)`,
		"CPUs/Task=3", "MinMemoryCPU=100M")
	u.matches(&run.stderr, "has GPUs, and the job asks for none", "asking Slurm for 1 task, each with 3 CPUs",
		"will land in "+u.dir)
	u.shell("test ! -e injected")
	u.run(1, "-cfg", "setup=echo no such module >&2; false", "true")
	u.matches(u.failure(spec.ReasonStart).Output, "no such module")
}

func TestSlurmRefusalsLeaveNothing(t *testing.T) {
	u := newUser(t, "big.bin", strings.Repeat("x", 2<<20))
	u.onSlurm("slurm")
	u.matches(&u.corral(2, "run", "-j", "4x1", "true").stderr, "has room for 3")
	u.matches(&u.corral(2, "run", "-cfg", "partition=mian", "true").stderr, `did you mean "main"`)
	u.matches(&u.corral(2, "run", "-cfg", "max_workspace=1", "true").stderr, `largest files are big.bin \(2048 KiB\)`)
	u.matches(&u.corral(1, "run", "--gpu", "99", "true").stderr, "submit to Slurm: .*configuration is not available")
	u.matches(&u.command(thisCorral, "run", "true").start().exits(2).stderr,
		"dynamically linked; build .*CGO_ENABLED=0")
	u.matches(&u.corral(0, "list", "--json").stdout, `\A\[\]`)
	u.matches(&u.corral(0, "doctor").stdout, `^slurm +ok +partitions main \(3 nodes\)`)
}

func TestSlurmDependenciesSeeTheJobsOwnOutcome(t *testing.T) {
	u := newUser(t)
	u.onSlurm("slurm")
	first := u.detach("sh", "-c", gated+"; exit 3")
	second := u.detach("-cfg", "dependency=afternotok:"+u.shell("squeue -h -o %i --name "+idOf(first)), "true")
	u.await("the reason", func() bool { return strings.Contains(u.status(second).Message, "(Dependency): it waits") })
	u.write("open", "")
	u.corral(0, "wait", second)
	u.corral(3, "wait", first)
}

func TestSlurmTakesASubmitFromInsideAJob(t *testing.T) {
	u := newUser(t)
	u.onSlurm("slurm")
	run := u.run(0, "-j", "1", "--gpu", "1", u.program, "run", "--log", "-j", "2x1", "--cpu", "2", "sh", "-c",
		"echo $RANK $SLURM_NNODES ${CUDA_VISIBLE_DEVICES-none}")
	u.matches(&run.stdout, `^\[rank 0\] 0 2 none$`, `^\[rank 1\] 1 2 none$`)
}

func TestSlurmsOwnEndingsBlameNoRank(t *testing.T) {
	u := newUser(t)
	u.onSlurm("slurm")
	job := u.detach("-j", "2x1", "--max_retries", "3", "sh", "-c", gated)
	u.awaitFiles("up0", "up1")
	u.shell("scancel --name " + idOf(job))
	u.corral(130, "wait", job)
	if restarts := u.status(job).NumRestarts; restarts != 0 {
		t.Errorf("%d restarts", restarts)
	}
}

func TestSlurmJobsOutliveItsMemory(t *testing.T) {
	for cluster, withdrawn := range map[string]spec.State{"slurm": spec.Cancelled, "slurm-bare": spec.Failed} {
		t.Run(cluster, func(t *testing.T) {
			u := newUser(t)
			u.onSlurm(cluster)
			ran, held := u.detach("sh", "-c", "exit 5"), u.detach("-cfg", "sbatch=--hold", "true")
			u.shell("scancel --name " + idOf(held))
			u.await("Slurm to forget", func() bool {
				return u.shell(fmt.Sprintf("squeue -h -t all --name %s,%s", idOf(ran), idOf(held))) == ""
			})
			u.corral(5, "wait", ran)
			if state := u.status(held).State; state != withdrawn {
				t.Errorf("the withdrawn job is %s, want %s", state, withdrawn)
			}
		})
	}
}

func TestSlurmOutagesAreWaitedOutAndQueriesBatched(t *testing.T) {
	u := newUser(t)
	dir := u.onSlurm("slurm")
	for _, name := range []string{"squeue", "sinfo"} {
		u.write("bin/"+name, fmt.Sprintf(`#!/bin/sh
echo %[3]s >> %[1]s/asked
[ -e %[1]s/down ] && { echo 'Unable to contact slurm controller (connect failure)' >&2; exit 1; }
sleep 0.2 # a busy controller
exec %[2]s/bin/%[3]s "$@"`, u.dir, dir, name))
	}
	jobs := []string{u.detach("sh", "-c", gated), u.detach("sh", "-c", gated), u.detach("sh", "-c", gated)}
	u.awaitFiles("up")
	u.write("asked", "")
	u.corral(0, "list")
	u.matches(u.read("asked"), `\Asqueue\n\z`)

	u.write("down", "")
	u.matches(&u.corral(2, "run", "true").stderr, "cannot reach Slurm: Unable to contact")
	u.matches(u.status(jobs[0]).State, "UNKNOWN")
	tail := u.start("log", "-t", jobs[0])
	u.await("word of the outage", func() bool { return strings.Contains(tail.stderr.String(), "cannot reach Slurm") })
	u.write("open", "")
	u.await("output during it", func() bool { return strings.Contains(tail.stdout.String(), "after") })
	u.shell("rm down")
	tail.exits(0)
	for _, job := range jobs {
		u.corral(0, "wait", job)
	}
}

func TestSlurmBringsBackAJobThatLostANode(t *testing.T) {
	for replica, name := range []string{"the coordinator's", "another"} {
		t.Run(name, func(t *testing.T) {
			u := newLoneUser(t, "job.sh", `echo attempt $CORRAL_ATTEMPT
				case $CORRAL_ATTEMPT.$RANK in 0.1 | 2.1) exit 9 ;; 1.*) echo yes > up$RANK ;; esac; exec sleep 600`)
			dir := u.onSlurm("slurm")
			job := u.detach("-j", "2x1", "--max_retries", "1", "sh", "job.sh")
			u.awaitFiles("up0", "up1")
			defer u.cutPower(dir, u.status(job).Roles[0].Replicas[replica].Hostname)()

			// Its one retry was spent before the loss, and the loss itself costs none.
			u.matches(&u.corral(9, "wait", job).stderr, "with 1 restart, requeued 1 time")
			u.matches(&u.corral(0, "log", job, "--rank", "1").stdout, `\Aattempt 0\nattempt 1\nattempt 2\n\z`)
		})
	}
}

func TestSlurmRunsAnImageThroughApptainer(t *testing.T) {
	u := newUser(t, ".gitignore", "image", "job.sh", "cat /etc/whoami /in/file; echo $RANK > out$RANK", "data/file",
		"mounted\n", "image/etc/whoami", "the image\n")
	u.onSlurm("slurm")
	u.env = append(u.env, "APPTAINER_NO_PRIVS=1") // as for an ordinary user, though the tests are root
	tools, err := filepath.Abs("../.tools/apptainer/bin")
	u.check(err)
	u.shell(fmt.Sprintf("mkdir -p bin image/bin image/tmp; ln -s %s/apptainer bin; cp /bin/busybox image/bin; "+
		"for p in sh cat; do ln -s busybox image/bin/$p; done", tools))
	run := u.run(0, "-j", "2x1", "--image", u.dir+"/image", "--mounts", "type=bind,src="+u.dir+"/data,dst=/in,readonly",
		"sh", "job.sh")
	u.matches(&run.stdout, `^\[rank 1\] the image$`, `^\[rank 1\] mounted$`)
	u.matches(u.read("out1"), "1")
	plan := u.corral(0, "run", "--dryrun", "--json", "-cfg", "container=pyxis", "--image", "registry#train", "true")
	u.matches(&plan.stdout, `--container-image=registry#train --container-mounts=\S+ --container-workdir=`)
}
