"""Gives the same command lines to Corral and to the real TorchX, and compares their dry runs.

The exceptions made here are the differences that docs/reference/torchx.md lists.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torchx.cli.main
import torchx.runner
import torchx.specs
from conftest import command
from torchx.cli.argparse_util import ArgOnceAction, torchxconfig
from torchx.specs.named_resources_aws import NAMED_RESOURCES as AWS
from torchx.specs.named_resources_generic import NAMED_RESOURCES as GENERIC

from corral import specs
from corral.runner import get_runner

COMPONENT = '''
from typing import Dict, List, Optional
import torchx.specs as specs
from torchx.components.dist import ddp

def train(*script_args: str, lr: float, epochs: int = 1, fast: bool = False,
          h: Optional[str] = None, tags: Optional[List[str]] = None,
          sizes: Optional[Dict[str, int]] = None) -> specs.AppDef:
    """Trains."""
    trainer = specs.Role(
        "trainer", "busybox", entrypoint="python", num_replicas=2, max_retries=3,
        args=["main.py", repr((lr, epochs, fast, tags, sizes)), *script_args],
        env={"A": "1"}, port_map={"http": 8080}, retry_policy=specs.RetryPolicy.REPLICA,
        resource=specs.resource(cpu=3, h=h), mounts=[specs.BindMount("/a", "/b", True)],
    )
    reader = specs.Role("reader", "busybox", entrypoint="cat", resource=specs.Resource(1, 0, 500))
    return specs.AppDef("pair", [trainer, reader], {"team": "x"})

def wrapped() -> specs.AppDef:
    """Builds on a built-in."""
    return ddp("--lr", "1", script="main.py", j="1x2")
'''

CONFIG = """
[cli:run]
component = dist.ddp

[component:dist.ddp]
j = 2x3
cpu = 7
script = main.py
script_args = --lr 0.1
env = A=1,B=2

[component:my.py:train]
lr = 0.5
tags = a,b
"""

LOCAL = [
    "utils.echo",
    "utils.echo --msg 'hello world' --num_replicas 3 --image alpine:latest",
    "utils.touch --file made",
    "utils.sh --num_replicas 2 --cpu 3 --env A=1 --max_retries 2 echo 'a b' '$HOME'",
    "utils.python --script main.py 'your name'",
    "utils.python -m json.tool --name tidy -h aws_t3.medium -- --sort-keys",
    "utils.python -c 'print(1)' --gpu 2 --memMB 4096 --num_replicas 2",
    "utils.binary --entrypoint ls --name lister -- -l",
    "utils.copy --src a --dst b",
    "utils.booth --x1 1.5 --x2 3",
    "dist.ddp --script main.py",
    "dist.ddp -j 4 --script main.py positional --flag",
    "dist.ddp -j 1x1 --script ./main.py -- --help",
    "dist.ddp -j 2x4 --cpu 8 --gpu 4 --memMB 2048 --script main.py -- --lr 0.1 'a b' ''",
    "dist.ddp -j 2:5x8 -h aws_p4d.24xlarge --cpu 1 --script main.py",
    "dist.ddp -j=1x2 --cpu=0 --memMB=0 -m json.tool --name experiment/run --max_retries 3",
    "dist.ddp --script main.py --name experiment/ --debug True --env A=1,B=2 --rdzv_port 1234",
    "dist.ddp --script main.py --debug False --tee 1 --rdzv_backend static -j 2x1",
    "dist.ddp --script main.py --mounts type=bind,src=/a,dst=/b,readonly,type=volume,src=v,dst=/v",
    "dist.spmd --script main.py",
    "dist.spmd -h gpu.large -j 3 --script main.py -- --lr 1",
    "dist.spmd -h aws_trn1.32xlarge -j 2x16 -m json.tool",
    "my.py:train --lr 1e-3",
    "./my.py:train --lr 2 --epochs 7 --fast True --tags 'a;b, c' --sizes z=1,a=2 -- -x y",
    "my.py:train --lr 2 -h gpu.small --fast False word",
    "my.py:wrapped",
]
LINES = [
    *(f"-s local_cwd {line}" for line in LOCAL),
    "--scheduler local_cwd --scheduler_args log_dir=logs,prepend_cwd=True --wait --log utils.echo",
    "-s local_cwd --parent_run_id local_cwd://torchx/parent --workspace . utils.echo",
    "--scheduler slurm utils.echo --msg hello",
    "-s slurm -cfg partition=gpu,time=1:00:00,mail-type=END dist.ddp -j 2x2 --script main.py",
    "-s slurm -cfg job_dir=out my.py:train --lr 1",
    "-s local_docker --workspace '' utils.python --script main.py 'your name'",
    "-s local_docker --workspace '' -cfg 'copy_env=A_*;B_*,env=C:1,privileged=True,quiet=True'"
    " dist.ddp -j 2x2 --image busybox --script main.py",
]


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    Path("main.py").touch()
    Path("my.py").write_text(COMPONENT)
    monkeypatch.setenv("TORCHXCONFIG", str(folder / ".torchxconfig"))
    Path(".torchxconfig").touch()


@pytest.fixture
def dry_run(monkeypatch):
    """Returns the app that TorchX's command prints for a dry run."""
    apps, real = [], torchx.runner.Runner.dryrun

    def record(*args, **kwargs):
        apps.append((info := real(*args, **kwargs))._app)
        return info

    def run(words):
        monkeypatch.setattr(ArgOnceAction, "called_args", set())
        monkeypatch.setattr(torchxconfig, "called_args", set(), raising=False)
        monkeypatch.setattr(torchxconfig, "_subcmd_configs", {})
        torchx.cli.main.main(["run", "--dryrun", *words])
        return apps.pop()

    monkeypatch.setattr(torchx.runner.Runner, "dryrun", record)
    return run


def their_command(role, own):
    """Return the ranks in a replica, and the command that each process runs."""
    if own:
        return 0, [role.entrypoint, *role.args]
    if role.entrypoint == "sh":
        return 0, ["sh", "-c", '"$@"', "sh", *shlex.split(role.args[1])]
    if role.entrypoint == "echo":
        return 0, ["printf", r"%s\n", *role.args]
    if role.entrypoint != "bash":
        return 0, [role.entrypoint, *role.args]
    words = shlex.split(role.args[1])
    assert words[0] == "torchrun"
    start = words.index("--role") + 2
    start += 2 * (words[start] == "--node_rank")
    return int(words[words.index("--nproc_per_node") + 1]), ["python", *words[start:]]


def compare(theirs, words):
    ours = json.loads(command("run", "--dryrun", "--json", *words))["app"]
    assert (ours["name"], ours.get("metadata", {})) == (theirs.name, theirs.metadata)
    assert [role["name"] for role in ours["roles"]] == [role.name for role in theirs.roles]
    for mine, role in zip(ours["roles"], theirs.roles, strict=True):
        for name in ("num_replicas", "max_retries", "retry_policy"):
            assert mine[name] == getattr(role, name)
        assert mine.get("min_replicas") == role.min_replicas
        for name in ("cpu", "gpu", "memMB", "devices", "capabilities"):
            assert mine["resource"].get(name, {}) == getattr(role.resource, name)
        mounts = [(m["src"], m["dst"], "read_only" in m) for m in mine.get("mounts", [])]
        assert mounts == [tuple(vars(mount).values()) for mount in role.mounts]
        own = any(".py:" in word for word in words)
        unset = {"TORCHX_JOB_ID", "PATH", *([] if own else ["LOGLEVEL"])}
        mine.get("env", {}).pop("TORCHX_TRACKING_RUN_NAME", None)  # later versions set it too
        assert mine.get("env", {}) == {k: v for k, v in role.env.items() if k not in unset}
        if own or "--rdzv_port" in words:
            assert mine.get("port_map", {}) == role.port_map
        if "--image" in words or "local_docker" in words:
            assert mine["image"] == role.image
        if role.name in ("torchx-utils-copy", "torchx-utils-booth"):  # each runs its own module
            assert mine["args"][2:4] == [word.removesuffix(".0") for word in role.args[3:6:2]]
        else:
            assert (mine.get("procs", 0), [mine["entrypoint"], *mine["args"]]) == their_command(
                role, own
            )


QUICK = ("dist.ddp -j 2x4", "my.py:train --lr 1e-3", "partition=gpu", "copy_env")


@pytest.mark.parametrize(
    "line",
    [
        line if any(part in line for part in QUICK) else pytest.param(line, marks=pytest.mark.slow)
        for line in LINES
    ],
)
def test_the_same_command_line_gives_the_same_app(dry_run, line):
    words = shlex.split(line)
    compare(dry_run(words), words)


@pytest.mark.parametrize("line", ["", "dist.ddp -j 1x5 other", "my.py:train --epochs 2"])
def test_the_same_config_gives_the_same_app(dry_run, line):
    Path(".torchxconfig").write_text(CONFIG)
    words = ["-s", "local_cwd", *shlex.split(line)]
    compare(dry_run(words), words)


def test_the_named_resources_are_the_same():
    assert len(AWS) > 20
    for name in {**AWS, **GENERIC}:
        ours, theirs = specs.named_resources[name], torchx.specs.named_resources[name]
        assert {**vars(ours), "tags": None} == {**vars(theirs), "tags": None}, name


def test_every_run_option_and_what_configure_writes_are_taken():
    schedulers = "local_cwd,local_docker,slurm,kubernetes"
    torchx.cli.main.main(["configure", "--all", "--schedulers", schedulers])
    assert "image_repo" in Path(".torchxconfig").read_text()
    done = subprocess.run(["corral", "run", "--dryrun", "main.py"], capture_output=True, text=True)
    assert done.returncode == 0 and "unknown" not in done.stderr, done.stderr


def test_kubernetes_command_lines_are_taken():
    os.mkdir("code")
    Path("code/main.py").touch()
    options = "namespace=default,queue=test,image_repo=example.com/repo,service_account=me"
    words = f"-s kubernetes -cfg {options} --workspace code dist.ddp -j 2:5x8 --script main.py"
    done = subprocess.run(
        ["corral", "run", "--dryrun", *words.split()], capture_output=True, text=True
    )
    assert "2 to 5 replicas x 8 ranks" in done.stdout and os.path.abspath("code") in done.stdout
    assert "image_repo has no effect" in done.stderr and "runs in TorchX's" in done.stderr


@pytest.mark.filterwarnings("ignore:.*is not used")
def test_macros_of_a_torchx_app_expand_as_torchx_would():
    texts = [
        "$app_id/${replica_id}",
        "$$${rank0_env}",
        "$${${rank0_env}:=x}",
        "$${app_id} $$ $app_idx $",
    ]
    role = torchx.specs.Role("r", "/tmp", entrypoint="printf", args=[r"%s\n", *texts])
    runner = get_runner()
    handle = runner.run(torchx.specs.AppDef("macros", [role]))
    runner.wait(handle).raise_for_status()
    values = torchx.specs.macros.Values("", handle.rpartition("/")[2], "0", "CORRAL_RANK0_HOST")
    assert [line.rstrip("\n") for line in runner.logs(handle)] == values.apply(role).args[1:]


@pytest.mark.parametrize("name", ["torchx", "shlex"])
def test_a_components_file_does_not_hide_the_package_that_it_is_named_after(name):
    source = (
        "import shlex\nfrom torchx import specs\n"
        "def f(): return specs.AppDef(shlex.quote('own'), [specs.Role('r', '', entrypoint='true')])"
    )
    Path(f"{name}.py").write_text(source)
    planned = json.loads(command("run", "--dryrun", "--json", f"{name}.py:f"))
    assert planned["app"]["name"] == "own"
