"""Works out the paths that a script names, without running the script."""

from __future__ import annotations

import ast
import os
import pathlib

_MODULES = {"os": os, "osp": os.path, "path": os.path, "pathlib": pathlib}
_FUNCTIONS = ("abspath", "dirname", "expanduser", "join", "normpath", "realpath")
_KNOWN = {"Path": pathlib.Path, "str": str, **{name: getattr(os.path, name) for name in _FUNCTIONS}}
# Nothing that these can reach has a side effect.
_ATTRIBUTES = {
    *_FUNCTIONS,
    *("path", "getcwd", "pardir", "fspath", "Path", "cwd"),
    *("absolute", "as_posix", "joinpath", "parent", "parents", "resolve"),
}
_SYNTAX = (ast.BinOp, ast.Add, ast.Div, ast.Call, ast.Constant, ast.Load, ast.Subscript)


def _value(node: ast.AST, names: dict[str, object]) -> object:
    for part in ast.walk(node):
        known = isinstance(part, ast.Name) and names.get(part.id) is not None
        harmless = isinstance(part, ast.Attribute) and part.attr in _ATTRIBUTES
        if not (known or harmless or isinstance(part, _SYNTAX)):
            return None
    try:
        return eval(ast.unparse(node), {"__builtins__": {}}, names)
    except Exception:
        return None


def evaluate(expression: ast.AST, module: ast.AST, file: str) -> str | None:
    """Return the expression's value, or None unless it is plain arithmetic on paths."""
    names: dict[str, object] = {**_MODULES, **_KNOWN, "__file__": file}
    line = getattr(expression, "lineno", 0)
    for statement in getattr(module, "body", []):
        if isinstance(statement, ast.Assign) and statement.lineno < line:
            for target in statement.targets:
                if isinstance(target, ast.Name):
                    names[target.id] = _value(statement.value, names)
    path = _value(expression, names)
    return os.path.abspath(path) if isinstance(path, (str, pathlib.Path)) else None


def nearest(name: str, folder: str) -> str | None:
    """Return the file of that name in a folder, or else in the closest one above it."""
    start = pathlib.Path(folder).absolute()
    return next((str(at / name) for at in (start, *start.parents) if (at / name).is_file()), None)
