"""Reads the caller's bytecode to see how an actor's attribute is about to be used.

actor.items.append(1) should change the actor's list, while items = actor.items takes a copy. Only
the bytecode shows the difference. Code that this module cannot follow gets a copy.
"""

from __future__ import annotations

import dis
from types import CodeType

# A step is an access to a value's attribute or item. These instructions take one, each with this
# many operands above the value on the stack.
_STEPS = {
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"), 0),
    **dict.fromkeys(("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"), 1),
    **dict.fromkeys(("BINARY_SLICE", "STORE_SLICE"), 2),
}
# Python 3.10 has these in place of COPY and SWAP. Each reaches this deep into the stack.
_DEPTHS = {"DUP_TOP": 1, "DUP_TOP_TWO": 2, "ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_COPIES = "COPY", "DUP_TOP", "DUP_TOP_TWO"
_PUSHES = (
    *("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"),
    *("LOAD_CLASSDEREF", "LOAD_CLOSURE", "LOAD_LOCALS", "PUSH_NULL", "BUILD_"),
)
_POPS = "POP_TOP", "POP_JUMP", "JUMP_IF", "NOT_TAKEN"
_FOLLOWED = "JUMP_FORWARD", "FOR_ITER", "SEND"
_ENDS = "RETURN", "RAISE", "RERAISE", "JUMP_BACKWARD", "JUMP_ABSOLUTE"

_MOST_COUNTED = 4096
# A cache, keyed by the code's id because hashing code is slow. Each entry keeps its code alive.
_counted: dict[tuple[int, int, str], tuple[int, CodeType]] = {}


def steps_after(code: CodeType, offset: int, name: str) -> int:
    """Return how many steps directly follow the read of the named attribute at that offset.

    No other code sees the values in between. The last step may be a read, a write or both.
    With no name, the steps are counted from the result of the call at that offset.
    """
    key = id(code), offset, name
    if (entry := _counted.get(key)) is None:
        if len(_counted) >= _MOST_COUNTED:
            _counted.clear()
        entry = _counted[key] = _count_steps(code, offset, name), code
    return entry[0]


def _count_steps(code: CodeType, offset: int, name: str) -> int:
    every, at = _instructions(code, offset)
    now = every[at]
    if not (_pushes_one(now) and now.argval == name if name else now.opname.startswith("CALL")):
        return 0
    count = above = 0
    while (at := at + 1) < len(every):
        now = every[at]
        if _operands(now) == above:
            count, above = count + 1, 0
            if not _pushes_one(now):
                break
        elif now.opname in (*_COPIES, "SWAP", "ROT_N", *_DEPTHS):
            if (now.arg or _DEPTHS[now.opname]) > above:
                # An augmented assignment copies the operands for its read.
                step = next(i for i in every[at:] if i.opname not in _COPIES)
                return count + (now.opname in _COPIES and _operands(step) == above)
            above += dis.stack_effect(now.opcode, now.arg)
        elif (after := _above_after(now, above)) is None:
            break
        else:
            above = after
            if now.opname in _FOLLOWED:
                at = next(place for place, i in enumerate(every) if i.offset >= now.argval) - 1
    return count


def is_dropped(code: CodeType, offset: int) -> bool:
    """Return whether the call at that offset is a statement, whose result is discarded."""
    every, at = _instructions(code, offset)
    return at + 1 < len(every) and every[at + 1].opname == "POP_TOP"


def _instructions(code: CodeType, offset: int) -> tuple[list[dis.Instruction], int]:
    every = [i for i in dis.get_instructions(code) if i.opname not in ("EXTENDED_ARG", "NOP")]
    return every, max(place for place, i in enumerate(every) if i.offset <= offset)


def _operands(step: dis.Instruction) -> int | None:
    return 1 if (step.opname, step.argrepr) == ("BINARY_OP", "[]") else _STEPS.get(step.opname)


def _pushes_one(step: dis.Instruction) -> bool:
    """Return whether it is a step that pushes one value. Loading a method pushes two."""
    operands = _operands(step)
    return (
        operands is not None
        and step.opname.startswith(("LOAD", "BINARY"))
        and dis.stack_effect(step.opcode, step.arg) == -operands
    )


def _above_after(now: dis.Instruction, above: int) -> int | None:
    """Return how many operands are above the value afterwards, or None if it may be consumed."""
    if now.opname.startswith(_ENDS):
        return None
    after = above + dis.stack_effect(now.opcode, now.arg, jump=now.opname in _FOLLOWED)
    if now.opname.startswith((*_POPS, "JUMP_FORWARD")):
        return after if after >= 0 else None
    if above == 0 and not now.opname.startswith(_PUSHES):
        return None
    return after if after > 0 else None
