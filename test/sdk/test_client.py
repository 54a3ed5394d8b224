"""The client of the SDK server."""

import json
import os
import signal
from pathlib import Path

import numpy
import pytest
from conftest import run

from corral._sdk import client
from corral.runner import RunnerError


def test_messages_are_plain_json():
    value = {"a": [1, 2.5, 1e300, None, True, 2**70], "é\n": {"": '"\\'}}
    assert json.loads(client._encode(value)) == value
    assert client._encode([numpy.arange(2), numpy.float32(1), Path("p")]) == '[[0,1],1.0,"p"]'
    with pytest.raises(ValueError, match="JSON"):
        client._encode([float("nan")])
    line = json.dumps(value, ensure_ascii=False).encode() + b"\n"
    assert client._decode(line) == value
    for cut in range(1, len(line)):
        assert client._decode(line[cut:]) is client._decode(line[:cut]) is None


@pytest.mark.parametrize("kind", [client.Client, client.ThreadedClient])
def test_a_dead_server_fails_its_calls(kind):
    with kind() as server:
        assert "local" in server.call("runner.schedulers", {})
        os.kill(server._pid, signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="has died"):
                server.call("runner.schedulers", {})


def test_another_version_raises_the_error_of_the_api_in_use(monkeypatch):
    monkeypatch.setattr(client, "_VERSION", "0.0.1/1")
    with client.Client(RunnerError) as server, pytest.raises(RunnerError, match="install Corral"):
        server.call("runner.schedulers", {})


def test_a_pools_server_starts_before_any_slow_import():
    stdout, _ = run("""
        import sys
        before = set(sys.modules)
        import corral._actor.pool
        print({"json", "re", "enum", "socket", "threading", "typing"} & sys.modules.keys() - before)
    """)
    assert stdout == "set()\n"


def test_a_driver_imports_what_few_need_only_on_use():
    stdout, _ = run("""
        import sys
        from corral._actor import classes, pickler, session
        rare = "awaiting", "deadlocks", "overlaps", "parts"
        print([name for name in rare if f"corral._actor.{name}" in sys.modules])
    """)
    assert stdout == "[]\n"
