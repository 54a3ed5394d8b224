"""The errors that users catch."""

from __future__ import annotations


class RemoteError(Exception):
    """Something went wrong in another process.

    An exception that a method raises arrives as its own type, with one of these as its
    ``__cause__``. One that cannot be rebuilt here, or that comes from Go, arrives as this.
    """

    __module__ = "corral"
    type: str = ""
    traceback: str = ""


class ActorDiedError(RemoteError):
    """An actor, or its pool, ended before a call did. The call may have run."""

    __module__ = "corral"
    reason: str = ""
    """One of error, signal, oom, start, node_lost, preempted and killed."""


class ObjectLostError(RemoteError):
    """An object went with the node or the driver that had it."""

    __module__ = "corral"


class DeadlockError(RuntimeError):
    """A method waits for a call that cannot end before that method has. The call is still made."""

    __module__ = "corral"


class SerializationError(TypeError):
    """A value cannot travel."""

    __module__ = "corral"


class ResourceError(ValueError):
    """No node of the pool could ever meet a request."""

    __module__ = "corral"


class PoolError(RuntimeError):
    """There is no pool, or it cannot be used."""

    __module__ = "corral"
