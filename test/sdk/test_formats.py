"""Stored functions, from the recorded samples, and the SDK's own CBOR."""

import importlib
import operator
import random
import re
import sys
from pathlib import Path

import cloudpickle
import pytest

from corral._actor import cbor
from corral._search.template import Function
from corral._train import inputfile

SAMPLES = Path(__file__).parent.parent / "testdata" / "formats"
NEWER = "written by a newer Corral (format 2); upgrade"


def test_a_recorded_objective_loads_and_a_newer_one_is_refused():
    sample = (SAMPLES / "state/searches/pick/input").read_bytes()
    function = Function(sample)
    assert function.objective(function.originals.restore({"x": 4})) == 4
    with pytest.raises(RuntimeError, match=re.escape(NEWER)):
        Function(sample.replace(b'"v": 1', b'"v": 2'))
    with pytest.raises(RuntimeError, match="is damaged"):
        Function(sample[:12])


def test_a_recorded_training_loads_and_a_newer_one_is_refused(monkeypatch):
    # The sample lacks the copy of cloudpickle, and names its function, which any Python can load.
    sample = (SAMPLES / "training-input").read_bytes()
    header, _ = inputfile.read_header(memoryview(sample))
    monkeypatch.setattr(inputfile, "_version", lambda: header["python"])
    monkeypatch.setattr(cloudpickle, "__version__", header["pickler"])
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    function, config = inputfile.read(str(SAMPLES / "training-input"))
    assert function is operator.neg
    assert (config["lr"], bytes(config["table"])) == (0.1, b"abc")
    assert sys.path[0] == "/home/me/project"
    Path("newer").write_bytes(sample.replace(b'"v": 1', b'"v": 2'))
    with pytest.raises(RuntimeError) as refusal:
        inputfile.read("newer")
    assert NEWER in str(refusal.value)


def test_what_the_release_could_have_pickled_is_still_where_it_was():
    for line in (SAMPLES.parent / "release" / "pickled-names.txt").read_text().splitlines():
        module, *names = line.split()
        assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []


def any_value(draw, depth):
    size = draw.choice([0, 1, 23, 24, 255, 256])
    number = draw.choice([-1, 1]) * (2 ** draw.choice([0, 5, 8, 16, 32, 63]) + draw.randint(-9, 1))
    text = "".join(draw.choices("aé\0😀", k=size))
    leaves = [None, True, False, number, draw.random() * 1e300, text, draw.randbytes(size)]
    items = [any_value(draw, depth - 1) for _ in range(draw.randint(0, 3) if depth else 0)]
    return draw.choice([draw.choice(leaves), items, dict(zip([text, number], items, strict=False))])


def test_cbor_reads_back_and_no_part_of_it_passes_for_the_whole():
    draw = random.Random(0)
    for _ in range(1000):
        value = any_value(draw, 3)
        data = cbor.dumps(value)
        assert repr(cbor.loads(data)) == repr(value)
        for spoiled in data[: draw.randrange(len(data))], data + b"\0":
            with pytest.raises(ValueError, match="malformed"):
                cbor.loads(spoiled)
