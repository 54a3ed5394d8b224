"""Reads a docstring in Google's, Sphinx's or NumPy's style."""

from __future__ import annotations

import re

_PARAMETERS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments"
_OTHERS = "Returns?|Raises"
_HEADING = re.compile(rf"(?:({_PARAMETERS})|{_OTHERS})(:|(?=\n-{{3,}}))\s*(?:\n-+)?$")
_FIELD = re.compile(
    r":(?:(?:param|arg) (?:[^:]* )?\\?\**(\w+)|(?:type|returns?|rtype|raises?)\b[^:]*):(.*)"
)
_ENTRY = re.compile(r"(?:\\?\*)*(\w+)\s*(?:\(.*?\))?\s*(?::(.*))?$")


def parse(docstring: str) -> tuple[str, str, dict[str, str]]:
    """Return the summary, the text after it, and each parameter's help."""
    prose: list[str] = []
    helps: dict[str, list[str]] = {}
    section = None  # the heading above, until its section ends
    entry: list[str] | None = None
    depth = 0  # of that entry's first line
    lines = docstring.splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        underline = "\n" + following if following.startswith("---") else ""
        if not text or (section and set(text) == {"-"}):
            prose += [""] if not section and entry is None else []
        elif entry is not None and indent > depth:
            entry.append(text)
        elif heading := _HEADING.match(line + underline):
            section, entry = heading, None
        elif field := _FIELD.match(text):
            entry, depth = [field[2]], indent
            helps[field[1] or ""] = entry
        elif section and (indent > 0 or not (section[2] or underline)):
            named = section[1] and _ENTRY.match(text)
            # In NumPy's style, what follows the colon is a type.
            entry, depth = [named[2] or ""] if named and section[2] else [], indent
            helps[named[1] if named else ""] = entry
        else:
            section, entry = None, None
            prose.append(line)
    summary, _, body = "\n".join(prose).strip().partition("\n\n")
    joined = {name: " ".join(parts).strip() for name, parts in helps.items() if name}
    return " ".join(summary.split()), body.strip("\n"), joined
