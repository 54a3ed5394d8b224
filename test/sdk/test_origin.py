"""What makes a training another one, for a named run."""

import subprocess
import sys
import threading
from argparse import Namespace

import numpy
import pytest

from corral._train.origin import parts

SCRIPT = """
import dataclasses, enum, functools, logging, os
RATE = 0.1
UNUSED = 1
log = logging.getLogger("mine")
class Kind(enum.Enum):
    A = 1
@dataclasses.dataclass
class Model:
    width: int = 8
    @property
    def size(self):
        return self.width * 2
@functools.cache
def helper(x):
    return helper(x - 1) if x in {"a", "b", "c"} else 7
def loop(config, steps=10):
    class Inner:
        pass
    for step in range(steps):  # a comment
        log.info(os.getcwd(), Kind.A)
    return [helper(Model().size) * RATE for _ in config]
"""


def differences(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def parts_of(source):
    script = {"__name__": "__main__"}
    exec(compile(source, "script.py", "exec"), script)
    return parts(script["loop"], {})


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("a comment", "another\n\n", None),
        ("import dataclasses", "\n\n\nimport dataclasses", None),
        ("    class Inner:", '    """Help."""\n    class Inner:\n        """More."""', None),
        ("UNUSED = 1", "UNUSED = 2", None),
        ("* RATE", "/ RATE", "the function"),
        ("RATE = 0.1", "RATE = 0.2", "the function's RATE"),
        ("steps=10", "steps=20", "the function's steps"),
        ("else 7", "else 8", "the function's helper"),
        ("width * 2", "width * 3", "the function's Model"),
        ("int = 8", "int = 9", "the function's Model"),
    ],
)
def test_an_edit_counts_only_if_it_changes_what_the_function_does(old, new, named):
    assert old in SCRIPT
    changed = differences(parts_of(SCRIPT), parts_of(SCRIPT.replace(old, new)))
    assert changed == ({named} if named else set())


@pytest.mark.parametrize(
    ("edited", "added", "named"),
    [
        ("lab/nets/deep.py", "DEPTH = 4", "lab.nets.deep"),
        ("lab/sizes.py", "WIDTH = 16", "lab.sizes"),
        ("lab/__init__.py", "SEED = 1", "lab"),
        ("lab/sizes.py", "# a comment", None),
        ("lab/unused.py", "WIDTH = 16", None),
    ],
)
def test_the_modules_that_a_body_imports_count_and_are_not_run(
    folder, monkeypatch, edited, added, named
):
    (folder / "lab/nets").mkdir(parents=True)
    (folder / "lab/__init__.py").write_text("open('ran', 'w').close()\n")
    (folder / "lab/nets/deep.py").write_text("import numpy, absent\nfrom ..sizes import WIDTH\n")
    (folder / "lab/sizes.py").write_text("import lab.nets.deep\nWIDTH = 8\n")
    monkeypatch.syspath_prepend(folder)
    script = "def loop():\n    from lab.nets import deep"
    before = parts_of(script)
    with open(edited, "a") as file:
        file.write(added)
    changed = differences(before, parts_of(script))
    assert changed == ({f"the function's module {named}"} if named else set())
    assert not (folder / "ran").exists()


def test_data_that_a_function_captures_is_compared():
    def fold(number):
        labels = numpy.arange(8) % 4 == number
        return parts(lambda: labels, {})

    assert fold(0) == fold(0)
    assert differences(fold(0), fold(1)) == {"the function's labels"}


def test_a_huge_mapped_array_is_told_apart_without_reading_it_all():
    table = numpy.memmap("sparse", mode="w+", shape=1 << 32)
    table[0] = 1
    table.flush()
    first, second = numpy.split(table, 2)
    assert parts(len, first) == parts(len, first) != parts(len, second)


def test_another_interpreter_describes_a_script_alike(monkeypatch):
    show = "from corral._train.origin import parts; print(parts(loop, [{'x', 'y', Model}, Kind.A]))"
    described = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        described.add(subprocess.check_output([sys.executable, "-c", SCRIPT + show]))
    assert len(described) == 1


def test_a_config_is_compared_by_what_it_holds_and_shows_no_text():
    def config(**changes):
        loop = [threading.Lock()]
        loop.append(loop)
        values = {"key": "hunter2", "args": Namespace(lr=0.1), "loop": loop, "seeds": range(3)}
        return parts(len, {**values, "table": numpy.zeros((900, 9)).T, **changes})

    table = numpy.zeros((9, 900))
    assert config() == config(table=table)
    assert "hunter2" not in str(config())
    table[4, 400] = 1
    assert differences(config(), config(table=table, args=Namespace(lr=1), seeds=range(4))) == {
        *("config.table", "config.args.lr", "config.seeds")
    }
    assert len(parts(len, dict.fromkeys(range(1000)))) == 2


@pytest.mark.slow
def test_a_new_model_is_the_same_config_but_other_data_is_not():
    import torch

    def config(width=2, value=1):
        data = torch.full((3,), value, dtype=torch.bfloat16)
        weights = torch.randn(2, requires_grad=True)
        return parts(len, {"model": torch.nn.Linear(2, width), "data": data, "weights": weights})

    assert config() == config()
    assert differences(config(), config(3, 2)) == {"config.model", "config.data"}
