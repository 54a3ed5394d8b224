"""Reads a script and its local imports without running them, for the agent.

It reports what they import and which environment variables they write. The agent
decides what follows. A launch waits for this, so it uses only built-in modules.
"""

import _ast as ast
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_FACTS_FD = 3
_MOST_FILES = 1000
_LONGEST_CONSOLE_SCRIPT = 1000  # bytes; installers write about a quarter of that
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# load_dotenv is from python-dotenv, and rootutils calls it in setup_root.
_DOTENV_LOADERS = ("load_dotenv", "setup_root")
_STARTING_PATH = sys.path[:]
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SDK = __file__.rpartition("/_warm/")[0] + os.sep


def _text(node: "ast.AST | None") -> "str | None":
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _walk(tree: ast.AST) -> "list[tuple[ast.AST, bool]]":
    """Return every node, the root first, and whether it runs when the module is imported."""
    nodes = [(tree, True)]
    for node, eager in nodes:
        inner = eager and not isinstance(node, _FUNCTIONS)
        for field in node._fields:
            value = getattr(node, field, None)
            children = value if isinstance(value, list) else [value]
            nodes.extend((child, inner) for child in children if isinstance(child, ast.AST))
    return nodes


def _environ_names(nodes: "list[tuple[ast.AST, bool]]") -> "set[str]":
    names = {"environ", "environb"}
    for node, _ in nodes:
        if isinstance(node, ast.alias) and node.name == "environ" and node.asname:
            names.add(node.asname)
        elif isinstance(node, ast.Assign) and _last_name(node.value) == "environ":
            names.update(target.id for target in node.targets if isinstance(target, ast.Name))
    return names


def _set(name: "ast.AST | str | None", value: "ast.AST | None", how: str = "set") -> "list[str]":
    """Return a write as its name (empty if computed), its kind and its value."""
    known = _text(value)
    if how != "unset" and known is None:
        how += "-computed"
    return [name if isinstance(name, str) else _text(name) or "", how, known or ""]


def _merged(mapping: ast.AST) -> "list[list[str]]":
    if isinstance(mapping, ast.Dict):
        return [_set(key, mapping.values[i]) for i, key in enumerate(mapping.keys)]
    return [_set(None, None)]


def _called(call: ast.Call, environ: "set[str]") -> "list[list[str]]":
    method = _last_name(call.func)
    on_environ = isinstance(call.func, ast.Attribute) and _last_name(call.func.value) in environ
    first, second = [*call.args, None, None][:2]
    if method == "putenv" or (on_environ and method == "__setitem__"):
        return [_set(first, second)]
    if method == "unsetenv" or (on_environ and method in ("pop", "clear")):
        return [_set(first, None, "unset")]
    if on_environ and method == "setdefault":
        return [_set(first, second, "default")]
    if on_environ and method == "update":
        return [_set(k.arg, k.value) for k in call.keywords] + (_merged(first) if first else [])
    return []


def _writes(node: ast.AST, environ: "set[str]") -> "list[list[str]]":
    """Return the environment writes that one node makes."""
    if isinstance(node, ast.Call):
        return _called(node, environ)
    if isinstance(node, ast.AugAssign) and _last_name(node.target) in environ:
        return _merged(node.value)
    if isinstance(node, (ast.Assign, ast.Delete)):
        targets = node.targets
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign)):
        targets = [node.target]
    else:
        return []
    value = node.value if isinstance(node, ast.Assign) else None
    how = "unset" if isinstance(node, ast.Delete) else "set"
    return [
        _set(part.slice, value if part is target else None, how)
        for target in targets
        for part in (target.elts if isinstance(target, ast.Tuple) else [target])
        if isinstance(part, ast.Subscript) and _last_name(part.value) in environ
    ]


def _path_edit(node: ast.AST) -> "tuple[bool, ast.AST] | None":
    """If node changes sys.path, return whether it may add in front, and what it adds."""

    def is_path(part: ast.AST) -> bool:
        if isinstance(part, ast.Subscript):
            part = part.value
        if not isinstance(part, ast.Attribute):
            return False
        return part.attr == "path" and _last_name(part.value) == "sys"

    if isinstance(node, ast.Assign) and any(map(is_path, node.targets)):
        return True, node
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        method = node.func.attr
        if is_path(node.func.value) and method in ("insert", "append"):
            return method == "insert", node.args[-1]
    return None


def _find(name: str, parent: "ModuleSpec | None") -> "ModuleSpec | None":
    """Find a module as an import would, but run none of its packages."""
    try:
        if parent is not None:
            folders = list(parent.submodule_search_locations or [])
            return PathFinder.find_spec(name.rpartition(".")[2], folders)
        for finder in sys.meta_path:
            if found := finder.find_spec(name, None):
                return found
    except Exception:  # noqa: S110 - what cannot be found here is left to the script
        pass
    return None


class _Scan:
    def __init__(self, own_package: str) -> None:
        self.own_package = own_package
        self.facts: list[list[str]] = []
        self.found: dict[str, ModuleSpec | None] = {}
        self.queue: list[tuple[str, str, bool]] = []

    def visit(self, module: str, eager: bool, entry: bool = False) -> "ModuleSpec | None":
        """Record an import, and queue the local files that it would run."""
        package = module.rpartition(".")[0]
        parent = self.visit(package, eager) if package else None
        fresh = module not in self.found
        if fresh:
            self.found[module] = _find(module, parent) if parent or not package else None
        spec = self.found[module]
        if spec is None and parent is not None and fresh:
            self.facts.append(["name", ":".join(module.rsplit(".", 1))])
        if spec is None or spec.origin is None:
            return spec
        path = spec.origin
        installed = path.startswith((_STANDARD_LIBRARY, _SDK)) or "-packages/" in path
        if not path.endswith(".py") or (installed and module.split(".")[0] != self.own_package):
            self.facts.append(["import", module, str(eager)])
        elif fresh:
            is_package = spec.submodule_search_locations is not None
            self.queue.append((path, module if is_package else package, entry and not is_package))
        return spec

    def follow_path_edits(self, nodes: "list[tuple[ast.AST, bool]]", path: str) -> None:
        """Apply what a file does to sys.path on import, or report that it is computed."""
        edits = [(node, edit) for node, eager in nodes if eager and (edit := _path_edit(node))]
        if not edits:
            return
        # Few scripts need this import, and their own folders must not shadow what it uses.
        searched, sys.path[:] = sys.path[:], _STARTING_PATH
        from corral._warm.paths import evaluate

        sys.path[:] = searched
        for node, (in_front, expression) in edits:
            folder = evaluate(expression, nodes[0][0], path)
            if folder is not None:
                sys.path.insert(0 if in_front else len(sys.path), folder)
            if in_front and folder is None:
                self.facts.append(["path", f"{path}:{getattr(node, 'lineno', 0)}"])
            elif in_front and folder is not None:
                self.facts += [["local", name, folder] for name in _modules_in(folder)]

    def read_dotenv(self, call: ast.Call, module: ast.AST, path: str) -> "list[list[str]]":
        """Return the writes of a call that loads a .env file, without their secret values."""
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        direct = _last_name(call.func) == "load_dotenv"
        given = options.get("dotenv_path", call.args[0] if call.args and direct else None)
        searched, sys.path[:] = sys.path[:], _STARTING_PATH
        try:
            from dotenv import dotenv_values

            from corral._warm.paths import evaluate, nearest

            if given is None or _last_name(getattr(given, "func", given)) == "find_dotenv":
                files = [nearest(".env", folder) for folder in (os.path.dirname(path), ".")]
            elif (file := evaluate(given, module, path)) is not None:
                files = [file]
            else:
                return [_set(None, None)]
            self.facts += [["file", file] for file in files if file]
            how = "default" if direct and "override" not in options else "set"
            return [_set(name, None, how) for file in files if file for name in dotenv_values(file)]
        except (ImportError, OSError, ValueError):
            return []  # the script will report it
        finally:
            sys.path[:] = searched

    def read(self, path: str, package: str, entry: bool) -> None:
        self.facts.append(["file", path])
        try:
            with open(path, "rb") as file:
                nodes = _walk(compile(file.read(), path, "exec", ast.PyCF_ONLY_AST))
        except (OSError, SyntaxError, ValueError, RecursionError):
            return  # the script will report it, if it gets that far
        self.follow_path_edits(nodes, path)
        environ = _environ_names(nodes)
        self.facts += [["name", name] for name in _attributes_of_imports(nodes)]
        for node, at_import in nodes:
            eager = at_import or entry
            writes = _writes(node, environ)
            if isinstance(node, ast.Call) and _last_name(node.func) in _DOTENV_LOADERS:
                writes = self.read_dotenv(node, nodes[0][0], path)
            for write in writes:
                where = f"{path}:{getattr(node, 'lineno', 0)}"
                self.facts.append(["write", *write, where, str(eager)])
            for module in _imports(node, package):
                self.visit(module, eager)


def _attributes_of_imports(nodes: "list[tuple[ast.AST, bool]]") -> "set[str]":
    """Return "a:B" for each use of a.B after import a."""
    modules = {
        alias.asname or alias.name: alias.name
        for node, _ in nodes
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    return {
        f"{modules[node.value.id]}:{node.attr}"
        for node, _ in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id in modules
    }


def _entry_point(script: str) -> str:
    """Return the module whose function a console script calls, or "" for any other script."""
    if os.path.dirname(os.path.abspath(script)).rpartition(os.sep)[2] != "bin":
        return ""
    with open(script, errors="replace") as file:
        lines = [line.split() for line in file.read(_LONGEST_CONSOLE_SCRIPT + 1).splitlines()]
    modules = [words[1] for words in lines if words[:1] == ["from"] and words[2:3] == ["import"]]
    short = os.path.getsize(script) <= _LONGEST_CONSOLE_SCRIPT
    return modules[-1] if short and modules else ""


def _imports(node: ast.AST, package: str) -> "list[str]":
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    anchor = package.rsplit(".", node.level - 1)[0] if node.level else ""
    base = ".".join(part for part in (anchor, node.module) if part)
    return [f"{base}.{alias.name}" for alias in node.names] if base else []


def _modules_in(folder: str) -> "list[str]":
    """Return the names of the modules in a folder."""
    try:
        names = [name.partition(".") for name in os.listdir(folder)]
    except OSError:
        return []
    return [
        stem
        for stem, dot, suffix in names
        if suffix.endswith(("py", "so"))
        or (not dot and os.path.exists(os.path.join(folder, stem, "__init__.py")))
    ]


def boot() -> None:
    """Scan what the arguments name, "script PATH" or "module NAME", and exit."""
    _, form, target = sys.argv
    folder = os.path.dirname(os.path.realpath(target)) if form == "script" else os.getcwd()
    module = target if form == "module" else _entry_point(target)
    scan = _Scan(own_package=module.partition(".")[0])
    scan.facts += [["packages", entry] for entry in sys.path if entry.endswith("-packages")]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)
        scan.facts += [
            ["folder", folder],
            *(["local", name, folder] for name in _modules_in(folder)),
        ]
    if form == "script":
        scan.queue.append((os.path.abspath(target), "", True))
    if module:
        scan.visit(module, True, entry=True)
    if form == "module":
        scan.visit(module + ".__main__", True, entry=True)
    for count, source in enumerate(scan.queue):
        if count < _MOST_FILES:
            scan.read(*source)
    if _find("torch", None):
        scan.facts.append(["torch"])
    records = [*("\0".join(fact) for fact in scan.facts), "end"]
    with open(_FACTS_FD, "w", encoding="utf-8", errors="replace", newline="") as agent:
        agent.write("\x1e".join(records))
    os._exit(0)
