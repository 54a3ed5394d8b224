import sys

import numpy as np
import pytest
import torch
from model import Model

import corral

corral.connect(nodes=2)
Lab = corral.go_class(sys.argv[1], "Lab")
for lab in Lab(), Lab():
    grid = np.arange(600_000, dtype="f4").reshape(2, -1)
    for sent in grid.T, torch.from_numpy(grid).T, corral.put(grid.T, plain=True):
        scaled = lab.scale(sent, fac_tor=2)
        assert np.array_equal(scaled, 2 * grid.T)
        assert scaled.flags.writeable
assert lab.scale(np.zeros((0, 3), "f4"), {}).shape == (0, 3)
values = [None, True, -3, 1.0, float("inf"), "é", b"\0", {"a": []}]
assert repr(lab.Echo(values)) == repr(values)
assert lab.echo(np.float32(1.5)) == 1.5

assert lab.spawn().add(1) == 101

model = corral.remote_class(Model, wait=False)(5)
assert lab.ask(model, "echo", "from Go") == "from Go"
assert lab.echo(model.echo("a future")) == "a future"
assert model.add_to(corral.go_class(sys.argv[1], "Counter")(1)).get() == 6

for call, error, words in (
    (lambda: lab.fail("no fuel"), corral.RemoteError, "Lab.fail: no fuel"),
    (lambda: lab.scale(np.ones(2), {}), corral.RemoteError, "not float32"),
    (lambda: lab.scale(grid, factr=1), corral.RemoteError, "unknown field"),
    (lambda: lab.echo(corral.put(1)), corral.RemoteError, "plain=True"),
    (lambda: lab.echo({"a": {1}}), corral.SerializationError, r"\['a'\] it has a set"),
    (lambda: Lab("no licence"), corral.ActorDiedError, "no licence"),
    (lambda: corral.go_class(sys.argv[1], "Labb")(), corral.ActorDiedError, 'mean "Lab"'),
    (lambda: corral.go_class("./absent", "Lab")(), corral.ActorDiedError, "not found"),
):
    with pytest.raises(error, match=words):
        call()
