"""What is shown of a training's config."""

import argparse
import collections
import enum
import functools
import math
from pathlib import Path

import pytest

from corral._train.summary import summary


class Defaults:
    lr, epochs = 0.1, 3

    @property
    def broken(self):
        raise KeyError

    def method(self):
        pass


class Edited(Defaults):
    def __init__(self):
        self.lr, self._cache = 0.2, {}


class Unresolved(dict):
    def items(self):
        raise KeyError


@pytest.mark.parametrize(
    ("config", "shown"),
    [
        (Defaults, {"lr": "0.1", "epochs": "3"}),
        (Edited(), {"lr": "0.2", "epochs": "3"}),
        (argparse.Namespace(act=math.tanh, data=Path("/d")), {"act": "tanh", "data": "/d"}),
        (
            collections.namedtuple("Pair", "a b")(None, (1, {"k": 2})),
            {"a": "None", "b": "[1, {k: 2}]"},
        ),
        ({1: enum.Enum("Kind", "ADAM").ADAM, "set": Edited()}, {"1": "ADAM", "set": "<Edited>"}),
        ({"late": Unresolved(), "nan": math.nan}, {"late": "<Unresolved>", "nan": "nan"}),
        (list(range(10**5)), f"{list(range(20))}"[:-1] + ", and 99980 more]"),
        (0.5, "0.5"),
    ],
)
def test_a_config_becomes_plain_values(config, shown):
    assert summary(print, config) == shown


def test_a_partial_adds_its_keywords_and_a_cycle_ends():
    config = {}
    config["self"] = config
    shown = summary(functools.partial(print, lr=1), config)
    assert shown["lr"] == "1"
    assert shown["self"]["self"]["self"]["self"] == "<dict>"
