"""Lets an interpreter that a wrapper has started hand its script to a fork of a template.

This process then stays as the worker's proxy: the wrapper signals it and waits for it as usual.
Every such interpreter loads this before it runs anything, so it imports next to nothing.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import resource
import sys

_MOST_DESCRIPTORS = 64


def _inherited_descriptors() -> "list[int]":
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    return sorted(fd for fd in listed if os.path.lexists(f"/proc/self/fd/{fd}"))


def _call(address: str, descriptors: "list[int]") -> _socket.socket:
    umask = os.umask(0)
    os.umask(umask)
    kinds = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    inherited = {
        "umask": umask,
        "limits": [[kind, *resource.getrlimit(kind)] for kind in kinds],
        "ignored": [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN],
    }
    # This is JSON, without the 10 ms that its module takes to import.
    message = repr({"descriptors": descriptors, "inherited": inherited}).replace("'", '"')
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in descriptors)
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        agent.connect(address)
        agent.sendmsg([message.encode()], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    except OSError:
        agent.close()
        raise
    return agent


def _pass_signals_on(worker: int) -> None:
    agent = int(os.environ["CORRAL_AGENT_PID"])
    while True:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_pid != agent:  # the agent signals the worker directly
            try:
                os.kill(worker, received.si_signo)
            except ProcessLookupError:
                return


def _wait_as_proxy(agent: _socket.socket, worker: int, descriptors: "list[int]") -> None:
    """Wait for the worker, and exit with the same code or signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _thread.start_new_thread(_pass_signals_on, (worker,))
    for fd in descriptors:
        os.close(fd)
    ending = agent.recv(64).split() or [b"exit", b"0", b"%d" % signal.SIGKILL]
    code, number = int(ending[1]), int(ending[2])
    if number:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    os._exit(code)


def boot() -> None:
    """Call the agent. Returns only if this interpreter is to run the script itself."""
    descriptors = _inherited_descriptors()
    if descriptors[:3] != [0, 1, 2] or len(descriptors) > _MOST_DESCRIPTORS:
        return
    try:
        agent = _call(os.environ["CORRAL_START"], descriptors)
    except OSError:
        return  # it has outlived its job, or runs in a sandbox
    try:
        answer, *numbers = agent.recv(64).split() or [b"cold"]
        if answer == b"worker":
            _wait_as_proxy(agent, int(numbers[0]), descriptors)
        if answer == b"exit":
            os._exit(int(numbers[0]))
        if answer == b"cold":
            del os.environ["CORRAL_START"]
    finally:
        agent.close()
