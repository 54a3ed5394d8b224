"""Encodes the arguments of a call or a constructor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from corral._actor import frames, objects, values
from corral._actor.errors import PoolError
from corral._actor.futures import Future
from corral._actor.objects import ObjectRef

if TYPE_CHECKING:
    from corral._actor.holds import Hold
    from corral._actor.session import Session


class Arguments(values.Contents):
    """A whole argument that is a future or a reference arrives as its value."""

    def __init__(self, session: Session, callee: str, plain: bool) -> None:
        super().__init__(session)
        self._callee, self._plain = callee, plain
        self.borrowed: list[Hold] = []
        self.after: list[Future] = []

    def encode(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], before: dict[str, Any] | None = None
    ) -> tuple[int, frames.Body]:
        """Return the payload: any named values that come before, then args and kwargs."""
        first = before or {}
        args = tuple(map(self._resolve, args))
        kwargs = {name: self._resolve(arg) for name, arg in kwargs.items()}

        def named() -> dict[str, object]:
            given = [*enumerate(args, 1), *((repr(name), arg) for name, arg in kwargs.items())]
            return {**first, **{f"argument {k} of {self._callee}": v for k, v in given}}

        return values.encode((*first.values(), args, kwargs), self._plain, self, named)

    def _resolve(self, arg: Any) -> Any:
        if type(arg) is Future:
            self.after.append(arg)
            arg = objects.reference_to(arg, self._plain)
        if type(arg) is not ObjectRef:
            return arg
        if arg._reference.session is not self.session:
            raise PoolError(
                f"an argument of {self._callee} belongs to a pool that this process has left"
            )
        self.borrowed.append(arg._reference)
        return arg._as_argument(self._plain)
