"""Barrier and broadcast. They need no process group, and fail if a rank has exited."""

from __future__ import annotations

import pickle
import sys
from base64 import b64decode, b64encode
from typing import Any, TypeVar

from corral._rank import rankapi
from corral._train.rank import check_size, get_context, torch_group

T = TypeVar("T")

_BROADCAST_LIMIT = 64 << 20


def _group_outside_job() -> Any:
    if dist := torch_group():
        return dist
    if get_context().world_size > 1:
        raise RuntimeError("outside Corral, this needs torch.distributed.init_process_group first")
    return None


def _collective(kind: str, **fields: Any) -> dict[str, Any]:
    return rankapi.ask("meet", kind=kind, raising=sys.exc_info()[0] is not None, **fields)


def barrier() -> None:
    """Wait until every rank has called this."""
    if rankapi.in_job():
        check_size()
        _collective("barrier")
    elif dist := _group_outside_job():
        dist.barrier()


def broadcast(value: T | None = None, source: int = 0) -> T:
    """Return the source rank's value on every rank. It travels as a pickle, of up to 64 MiB."""
    context, box = get_context(), [value]
    if not 0 <= source < context.world_size:
        raise ValueError(f"there is no rank {source}; the world size is {context.world_size}")
    if not rankapi.in_job():
        if dist := _group_outside_job():
            dist.broadcast_object_list(box, source)
    elif context.rank == source:
        data = sys.modules.get("cloudpickle", pickle).dumps(value)
        if len(data) > _BROADCAST_LIMIT:
            raise ValueError("the value is over 64 MiB; use torch.distributed for large tensors")
        _collective(f"broadcast from rank {source}", data=b64encode(data).decode())
    else:
        answer = _collective(f"broadcast from rank {source}")
        box[0] = pickle.loads(b64decode(answer["data"]))
    return box[0]  # type: ignore[return-value]
