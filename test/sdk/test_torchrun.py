"""corral torchrun, on one node and on several that are started separately."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PATIENCE, command, eventually, reached, release

pytestmark = pytest.mark.usefixtures("own_home")

SHOW = """
import os, sys
names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK ROLE_NAME ROLE_RANK OMP_NUM_THREADS"
names += " TORCHELASTIC_MAX_RESTARTS TORCHELASTIC_RESTART_COUNT TORCHELASTIC_RUN_ID"
os.write(1, f"out {[os.environ.get(name) for name in names.split()]} {sys.argv[1:]}\\n".encode())
os.write(2, f"err {os.environ['RANK']}\\n".encode())
"""

WORK = """
import os, sys, time
rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
print("rank", rank, "of", os.environ["WORLD_SIZE"])
open(f"{rank}-of-{os.environ['WORLD_SIZE']}.reached", "w").close()
while not os.path.exists("gate"):
    time.sleep(0.01)
if rank == "1" and "fail" in sys.argv:
    raise ValueError("bad batch")
while "fail" in sys.argv:
    time.sleep(1)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Node:
    """Has a state folder of its own, as on another machine."""

    def __init__(self, name, flags, **env):
        Path("work.py").exists() or Path("work.py").write_text(WORK)
        self.env = {**os.environ, "CORRAL_HOME": os.path.abspath(name), **env}
        self.process = self.start("torchrun", *flags.split())

    def start(self, *args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(["corral", *args], env=self.env, **pipes)

    def ask(self, *args):
        return self.start(*args, "last").communicate(timeout=PATIENCE)[0]

    def ends(self, code):
        self.stdout, self.stderr = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == code, self.stderr
        return self


def test_ranks_get_and_show_what_torchruns_do():
    Path("show.py").write_text(SHOW)
    flags = "--nproc-per=3 --rdzv_backend c10d --rdzv_endpoint=localhost:0 --rdzv-id 7 --role learn"
    flags += " --tee 0:1,2:3 -r 0:2 --local-ranks-filter=0,2 -m show --nnodes 5 -- x"
    env = {**os.environ, "PET_MAX_RESTARTS": "2", "PET_ROLE": "overridden"}
    outputs = []
    for launcher in (["corral", "torchrun"], [sys.executable, "-m", "torch.distributed.run"]):
        done = subprocess.run([*launcher, *flags.split()], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        errors = [line for line in done.stderr.splitlines() if "err " in line[:16]]
        outputs.append((sorted(done.stdout.splitlines()), errors))
    assert outputs[0] == outputs[1]
    assert len(outputs[0][0]) == 2
    assert outputs[0][1] == ["[learn2]:err 2"]


def test_one_node():
    shell = "--no-python", "sh", "-c", "echo $RANK $MASTER_PORT"
    port = str(free_port())
    assert command("torchrun", "--master_port", port, *shell) == f"0 {port}"
    lines = command("torchrun", "--standalone", "--nproc_per_node", "2", *shell).splitlines()
    assert sorted(line.split()[0] for line in lines) == ["0", "1"]
    assert "--nproc-per-node" in command("torchrun", "-h")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--numa-binding node a.py", "--numa-binding is not supported"),
        ("--rdzv_backend etcd a.py", "--rdzv-backend etcd is not supported"),
        ("--nnodes 2 --standalone a.py", "2 nodes cannot meet"),
        ("--nnodes 2 --node_rank 2 a.py", "must be below --nnodes"),
        ("--nnodes 2 --rdzv-endpoint :29500 a.py", "is a variable empty?"),
        ("--node_rank --nnodes 2 a.py", "--node-rank needs a value"),
        ("--nproc-per-node 100000 a.py", "100000"),
        ("--master 1 a.py", "--master-addr or --master-port"),
        ("--max-restart-s 1 a.py", "--max-restarts"),
        ("--tee 4 a.py", "--tee is 0, 1, 2 or 3"),
        ("missing.py", "missing.py"),
        ("--standalone", "name the script"),
    ],
)
def test_refusals(flags, complaint):
    Path("a.py").touch()
    assert complaint in command("torchrun", *flags.split(), code=2)


@pytest.mark.slow
def test_nodes_train_together_and_restart_warm():
    Path("ddp.py").write_text("""
import os, torch, torch.distributed as dist
from corral import train
dist.init_process_group("gloo")
if dist.get_rank() == 3 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    os.kill(os.getpid(), 9)
total = torch.tensor(dist.get_rank())
dist.all_reduce(total)
print(dist.get_rank(), total.item(), train.get_context().attempt)
dist.destroy_process_group()
""")
    flags = f"--nnodes 2 --nproc-per-node 2 --master-port {free_port()} --max-restarts 1 ddp.py"
    nodes = [Node(f"node{rank}", f"--node-rank {rank} {flags}") for rank in (1, 0)]
    for node, ranks in zip(nodes, ("23", "01"), strict=True):
        assert sorted(node.ends(0).stdout.splitlines()) == [f"{rank} 6 1" for rank in ranks]
        assert "warm start" in node.stderr
        assert "rank 3 (default/1)" in node.ask("why")


def test_every_node_can_show_stacks_and_name_the_cause():
    flags = f"--nnodes 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port()} work.py fail"
    nodes = [Node(f"node{number}", flags) for number in range(3)]
    for rank in range(3):
        reached(f"{rank}-of-3")
    assert "has its 3 nodes already" in Node("extra", flags).ends(1).stderr
    for node in nodes:
        stacks = json.loads(node.ask("stacks", "--json"))
        assert sorted(rank for stack in stacks for rank in stack["ranks"]) == [0, 1, 2]
    release()
    for node in nodes:
        assert "rank 1 (default/1)" in node.ends(1).stderr
        assert "raised ValueError: bad batch" in node.ask("why")
    assert sorted(node.stdout for node in nodes) == [f"rank {rank} of 3\n" for rank in range(3)]


def test_each_node_has_its_own_role_and_its_own_name_for_the_first():
    Path("show.py").write_text(
        "import os; print(os.environ['ROLE_NAME'], os.getenv('MASTER_ADDR'))"
    )
    flags = f"--nnodes 2 --master-port {free_port()} --tee 1"
    first = Node("first", f"{flags} --master-addr localhost --role= show.py")
    second = Node("second", f"{flags} --master-addr 127.0.0.2 --role gpu-7: --node-rank 1 show.py")
    assert first.ends(0).stdout == "[0]: localhost\n"
    assert second.ends(0).stdout == "[gpu-7:0]:gpu-7: 127.0.0.2\n"


def test_nodes_that_do_not_belong_are_told_why():
    flags = f"--nnodes 3 --master-port {free_port()}"
    first = Node("first", f"{flags} work.py")
    twins = [Node(name, f"{flags} --node-rank 1 work.py") for name in "ab"]
    refused = eventually(lambda: next((n for n in twins if n.process.poll() is not None), None))
    assert "--node-rank 1 is taken" in refused.ends(1).stderr
    last = f"{flags} --node-rank 2"
    stranger = Node("c", f"{last} work.py", CORRAL_RDZV_SECRET="another")
    assert "has another secret" in stranger.ends(1).stderr
    assert "the same flags" in Node("d", f"{last} --nproc-per-node 2 work.py").ends(1).stderr
    assert "choose another --master-port" in Node("e", f"{flags} work.py").ends(1).stderr
    first.process.send_signal(signal.SIGINT)
    assert "cannot take it: --node-rank 1 is taken" in first.ends(130).stderr
    twins.remove(refused)
    assert "stopped waiting" in twins[0].ends(1).stderr
    for rank, complaint in enumerate(("node rank 1, 2 never arrived", "no first node answered")):
        late = f"{flags} --node-rank {rank} --rdzv-conf join_timeout=0.2 work.py"
        said = Node("f", late).ends(1).stderr
        assert complaint in said
        assert rank or "only 1 of 3 nodes came" in said


def test_a_node_that_never_arrives_is_named_on_every_node():
    flags = f"--nnodes 4 --master-port {free_port()}"
    first = Node("a", f"{flags} --node-rank 0 work.py")
    patient = Node("b", f"{flags} --node-rank 3 work.py")
    for _ in range(60):  # until the others have come
        hasty = Node("c", f"{flags} --node-rank 1 --rdzv-conf join_timeout=0.5 work.py").ends(1)
        if "node rank 2 never arrived" in hasty.stderr:
            break
    assert "node rank 2 never arrived; those that came are on" in hasty.stderr
    first.process.send_signal(signal.SIGINT)
    first.ends(130)
    assert "node rank 2 never arrived" in patient.ends(1).stderr


@pytest.mark.parametrize(("victim", "code", "cause"), [(1, 143, "told to leave"), (0, 130, "")])
def test_stopping_one_node_ends_them_all(victim, code, cause):
    flags = f"--nnodes 2 --master-port {free_port()} work.py"
    nodes = [Node(f"node{rank}", f"--node-rank {rank} {flags}") for rank in range(2)]
    reached("0-of-2"), reached("1-of-2")
    nodes[victim].process.terminate()
    for node in nodes:
        assert cause in node.ends(code).stderr


def test_an_elastic_group_takes_nodes_in_and_lets_them_go():
    flags = f"--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port()} work.py"
    first = Node("first", flags)
    eventually(lambda: socket.gethostname() in first.ask("status"))  # it has the port
    second = Node("second", flags)
    reached("1-of-2")
    Path("0-of-1.reached").unlink(missing_ok=True)
    second.process.terminate()
    second.ends(130)
    reached("0-of-1")
    os.remove("1-of-2.reached")
    third = Node("third", flags)
    reached("1-of-2")
    release()
    first.ends(0), third.ends(0)


def test_an_elastic_group_goes_on_when_a_node_loses_its_keeper():
    flags = f"--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port()} work.py"
    first = Node("first", flags)
    eventually(lambda: socket.gethostname() in first.ask("status"))
    second = Node("second", flags)
    reached("1-of-2")
    Path("0-of-1.reached").unlink(missing_ok=True)
    keeper = subprocess.check_output(["pgrep", "-P", str(second.process.pid), "-f", "_rendezvous"])
    os.kill(int(keeper), signal.SIGKILL)
    second.ends(1)
    eventually(lambda: Path("0-of-1.reached").exists() or first.process.poll() is not None)
    release()
    assert "was lost: its keeper process or its container was killed" in first.ends(0).stderr
