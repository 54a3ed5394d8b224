//go:build slow

package test

import "testing"

func TestATrainerAndTorchrunListenOnlyOnLoopback(t *testing.T) {
	u := newUser(t, "listening.py", listeningScript, "driver.py", `
from corral import train
from listening import show
train.Trainer(lambda: show("trainer"), num_workers=2).fit()
`, "spawning.py", `
import os, torch.distributed as dist
from listening import show
os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"] = "localhost", os.environ["CORRAL_PORT_OWN"]
dist.init_process_group("gloo", rank=0, world_size=1)
show("plain")
`, "job.yaml", "roles: {a: {ports: {own: 0}, env: {GLOO_SOCKET_IFNAME: lo}, command: [python, spawning.py]}}",
		"ranks.py", "from listening import dist, show\ndist.init_process_group('gloo')\nshow('torchrun')")
	u.matches(&u.python("driver.py").start().exits(0).stdout, "trainer listens 2 0100007F lo$")
	u.matches(&u.corral(0, "torchrun", "--nproc-per-node", "2", "ranks.py").stdout, "torchrun listens 2 0100007F lo$")
	u.matches(&u.run(0, "job.yaml").stdout, "plain listens 2 0100007F None$")
}
