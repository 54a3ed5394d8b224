//go:build clusters

package test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// survivor has a call pending on its second node while that is lost, and waits for that many nodes.
const survivor = `
import os, sys, time, corral
from worker import Worker
pool = corral.connect(sys.argv[1], nodes=2)
first, second = [Worker.options(wait=False, max_restarts=1)() for _ in range(2)]
others = [Worker.options(wait=False)() for _ in range(2)]
corral.get([second.do(int), others[1].do(int)])
pending = second.do(time.sleep, 600)
open("host", "w").write(pool.status()["nodes"][1]["hostname"])
print(pending.exception())
print("moved to", second.do(lambda: os.environ["CORRAL_REPLICA_ID"]).get())
while len(pool.status()["nodes"]) != int(sys.argv[2]): time.sleep(0.05)
open("recovered", "w").write("yes")
while not os.path.exists("seen"): time.sleep(0.05)
print(corral.get([Worker.options(wait=False)().do(int, 7) for _ in range(4)]))
`

func TestSlurmPoolOutlivesANode(t *testing.T) {
	u := newLoneUser(t, "driver.py", survivor, "worker.py", workerModule)
	dir := u.onSlurm("slurm")
	power := func(verb, node string) {
		script, _ := filepath.Abs("backends/slurm-up.sh")
		command := u.command(script, verb, dir, node)
		command.Env = os.Environ() // the node is not one of the user's processes
		command.start().exits(0)
	}
	driver := u.python("driver.py", "slurm", "1").start()
	u.awaitFiles("host")
	node := u.read("host")
	power("kill-node", node)
	u.shell("scontrol update nodename=" + node + " state=down reason=test")
	defer func() {
		power("start-node", node)
		u.await("the node", func() bool { return u.shell("sinfo -h -o '%D %t'") == "3 idle" })
	}()
	u.seesALostNode(false)
	u.matches(&driver.exits(0).stdout, `was lost with its node`, `^moved to 0$`, `^\[7, 7, 7, 7\]$`)
	u.corral(0, "wait", "last")
}

func TestKubernetesPoolTakesAReplacementPod(t *testing.T) {
	u := newUser(t, "driver.py", survivor, "worker.py", workerModule)
	u.onKubernetes(true)
	driver := u.python("driver.py", "kubernetes", "2").start()
	u.awaitFiles("host")
	u.shell("admin delete pods -l batch.kubernetes.io/job-completion-index=1")
	u.seesALostNode(true)
	u.matches(&driver.exits(0).stdout, `its node`, `^moved to 0$`, `^\[7, 7, 7, 7\]$`)
	u.corral(0, "wait", "last")
}

func TestSlurmDriversReconnectWithinTheLease(t *testing.T) {
	u := newUser(t, "worker.py", workerModule, "driver.py", `
import os, time, corral
from worker import Worker
corral.connect("slurm", lease=170)
def hold(here):
    with open(here + "/runs", "a") as runs: runs.write(".")
    while not os.path.exists(here + "/open"): time.sleep(0.01)
    return "answered"
print(Worker().do(hold, os.getcwd()))`)
	u.onSlurm("slurm")
	t.Log("a call outlasts its tunnel")
	driver := u.python("driver.py").start()
	u.awaitFiles("runs")
	u.check(syscall.Kill(u.find(`^\S*corral _relay`).pid, syscall.SIGKILL))
	u.write("open", "yes")
	u.matches(&driver.exits(0).stdout, "^answered$")
	u.matches(u.read("runs"), `\A\.\z`)
	u.corral(0, "wait", "last")

	t.Log("a new driver takes over from a killed one")
	driver, handle := u.startIdleDriver("slurm", "170")
	driver.kill()
	u.matches(strings.TrimSpace(u.python("-c", wordReader, handle).start().exits(0).stdout.String()), "^remembered$")
	u.corral(0, "wait", handle)
}

func TestSlurmPoolGoesOnAfterASuspension(t *testing.T) {
	u := newUser(t, "worker.py", workerModule, "driver.py", `
import os, time, corral
from worker import Worker
pool = corral.connect("slurm", nodes=2, lease=5)
workers = [Worker(), Worker()]
before = [worker.do(os.getpid) for worker in workers]
open("ready", "w").write(pool.handle)
while not os.path.exists("resumed"): time.sleep(0.01)
print([worker.do(os.getpid) for worker in workers] == before)`)
	u.onSlurm("slurm")
	driver := u.python("driver.py").start()
	u.awaitFiles("ready")
	job := u.shell("squeue -h -o %i --name " + idOf(u.read("ready")))
	u.shell("scontrol suspend " + job + "; sleep 20; scontrol resume " + job) // beyond the silence and the lease
	u.write("resumed", "yes")
	u.matches(&driver.exits(0).stdout, "^True$")
	u.matches(&driver.stderr, `calls wait until the pool runs again: Slurm job \d+ is suspended`)
	u.corral(0, "wait", "last")
}

func TestKubernetesPoolNamesAnImageWithoutPython(t *testing.T) {
	u := newUser(t)
	u.onKubernetes(false)
	u.matches(&u.python("-c", "import corral; corral.connect('kubernetes')").start().exits(1).stderr,
		`PoolError: on \S+ program "python" is not found`)
	u.write(".gitignore", "built/")
	u.matches(&u.command(u.buildExample("projectile"), "-pool", "kubernetes", "-nodes", "2").start().exits(0).stdout,
		"41 degrees")
}

func TestSlurmTunesDigitsThroughAKill(t *testing.T) {
	u := newUser(t)
	u.onSlurm("slurm")
	u.tuneDigitsThroughAKill("slurm")
}
