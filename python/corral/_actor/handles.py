"""The proxies through which actors are used."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import Any

from corral._actor import bytecode, cbor, parts, session, values
from corral._actor.arguments import Arguments
from corral._actor.frames import CALL, INLINE_LIMIT, MAX_NAME, PICKLE, READ, WRITE
from corral._actor.futures import Future
from corral._actor.holds import Hold
from corral._actor.link import SMALL, Call
from corral._actor.loop import REENTERED
from corral._actor.plain import HANDLE_TAG
from corral._actor.values import ATOMS


def _submit(
    actor: Hold, kind: int, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Future:
    if actor.session.loop.is_locked_here():
        raise RuntimeError(REENTERED)
    face, spelt = actor.face, name.encode()
    future = Future(actor.session, f"{face['class']}.{name}")
    if len(spelt) > MAX_NAME:
        raise ValueError(f"a method's or an attribute's name has at most {MAX_NAME} bytes")
    link, plain = actor.link or actor.session.link_to(actor), "go" in face
    try:
        if not plain and not kwargs and ATOMS.issuperset(map(type, args)):
            data = pickle.dumps((args, kwargs), 5)
            if kind == CALL and len(data) <= SMALL and link.send_alone(future, actor, spelt, data):
                return future
            if len(data) <= INLINE_LIMIT:
                link.submit(Call(future, actor, data), kind, spelt, PICKLE)
                return future
        arguments = Arguments(actor.session, future._label, plain)
        codec, body = arguments.encode(args, kwargs)
        call = Call(future, actor, body)
        call.grants = [hold.id for hold in arguments.holds]
        call.keep, call.after = (actor, arguments.holds, arguments.borrowed), arguments.after
        link.submit(call, kind, spelt, codec)
        return future
    except BaseException:
        actor.session.loop.unlock()
        raise


class Method:
    """An actor's method. An actor also answers with this class, for an attribute that is one."""

    __slots__ = ("_actor", "_name")

    def __init__(self, actor: Hold, name: str) -> None:
        self._actor, self._name = actor, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        future = _submit(self._actor, CALL, self._name, args, kwargs)
        return future if "futures" in self._actor.face else future.result()

    def __reduce__(self) -> Any:
        return getattr, (ActorHandle(self._actor), self._name)

    def __getattr__(self, name: str) -> Any:
        hint = "; call it directly, with wait=False for futures" if name == "remote" else ""
        raise AttributeError(f"{self!r} has no attribute {name!r}{hint}")

    def __repr__(self) -> str:
        return f"<remote method {self._actor.face['class']}.{self._name}>"


class ActorHandle(values.Held):
    """Stands for an actor, which ends once no process has a handle to it.

    Its methods and attributes are the actor's. It is safe from many threads, and can be passed
    to other actors.
    """

    __module__ = "corral"
    __slots__ = ("__weakref__", "_corral_hold")
    _corral_hold: Hold

    def __init__(self, hold: Hold) -> None:
        object.__setattr__(self, "_corral_hold", hold)

    def __getattr__(self, name: str) -> Any:
        actor = self._corral_hold
        if name in actor.methods:
            return Method(actor, name)
        # Python and notebooks probe for these, and must not wait for the actor.
        if name.startswith(("__", "_ipython_", "_repr_")):
            raise AttributeError(name)
        if name == "destroy":
            return lambda: _destroy(actor)
        if not actor.methods:
            return Method(actor, name)
        caller = sys._getframe().f_back
        if caller and (steps := bytecode.steps_after(caller.f_code, caller.f_lasti, name)):
            return parts.Part(self, ((getattr, name),), steps)
        value = _submit(actor, READ, name, (), {}).result()
        if value is not Method:
            return value
        actor.methods |= {name}
        return Method(actor, name)

    def __setattr__(self, name: str, value: Any) -> None:
        assign(self, (), setattr, name, value)
        self._corral_hold.methods -= {name}

    def __delattr__(self, name: str) -> None:
        assign(self, (), delattr, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return Method(self._corral_hold, "__call__")(*args, **kwargs)

    def _corral_pack(self, plain: bool) -> tuple[Hold, Any]:
        actor = self._corral_hold
        if plain:
            return actor, cbor.Tagged(HANDLE_TAG, {"id": actor.id, "face": actor.face})
        return actor, values.Deferred(restore, actor.id, actor.face)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and other._corral_hold.id == self._corral_hold.id

    def __hash__(self) -> int:
        return hash(self._corral_hold.id)

    def __dir__(self) -> list[str]:
        return sorted(self._corral_hold.methods)

    def __repr__(self) -> str:
        return f"<ActorHandle of {self._corral_hold.face['class']} {self._corral_hold.id:x}>"


def write(
    handle: ActorHandle, path: parts.Path, how: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Future:
    """Have an actor call how with a part of itself and the arguments."""
    actor = handle._corral_hold
    if "go" in actor.face:
        raise AttributeError("a Go actor has only methods")
    if not path and how is setattr:  # the usual write needs nothing but its value
        return _submit(actor, WRITE, args[0], args[1:], {})
    name = str(path[0][1] if path else args[0])
    return _submit(actor, WRITE, name, (*args, path, how), kwargs)


def assign(handle: ActorHandle, path: parts.Path, how: Callable[..., Any], *args: Any) -> None:
    """Write, and wait for that if the actor's calls block."""
    future = write(handle, path, how, *args)
    if "futures" not in handle._corral_hold.face:
        future.result()


def _destroy(actor: Hold) -> None:
    """End an actor after this process's calls, as PARL's destroy does."""
    if actor.link and not actor.link.drained():
        actor.link.drain()
    actor.session.ask({"op": "kill", "id": actor.id, "flag": True})


def restore(number: int, face: dict[str, Any]) -> ActorHandle:
    """Return the handle that has arrived."""
    (hold,) = session.require("an actor's handle").holds.borrow([number])
    if not hold.face:
        hold.show(face)
    return ActorHandle(hold)


def get_actor(name: str) -> ActorHandle:
    """Return the actor that has a name, whichever driver made it, or raise ValueError."""
    pool = session.require("corral.get_actor")
    found = pool.ask({"op": "find", "text": str(name)})._fields
    (hold,) = pool.holds.adopt([found["id"]])
    hold.show(found["face"])
    return ActorHandle(hold)


def kill(actor: ActorHandle) -> None:
    """End an actor at once and for good, and return when its processes are gone."""
    if not isinstance(actor, ActorHandle):
        raise TypeError(f"corral.kill takes an actor's handle, not {type(actor).__name__}")
    hold = actor._corral_hold
    hold.session.ask({"op": "kill", "id": hold.id})
