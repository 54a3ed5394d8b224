"""Checks that imports point one way: down the layers in Go, and in no cycle in Python."""

import ast
import graphlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MODULE = "github.com/corral-ml/corral"

# From the top down. A group is a folder with all below it; the longest match wins.
LAYERS = [
    ["bench", "cmd", "examples", "scripts", "test"],
    ["."],
    ["internal/cli"],
    ["internal/sdkserver"],
    ["internal/ui", "internal/compat"],
    ["search"],
    ["internal/search"],
    ["actor", "train", "search/graph"],
    ["internal/driver"],
    ["internal/config"],
    ["runner", "component"],
    ["internal/backend"],
    ["internal/job"],
    ["internal/training"],
    ["internal/pool"],
    ["internal/supervise"],
    ["internal/store"],
    ["internal/transport"],
    ["internal/host"],
    ["scheduler", "internal/workload"],
    ["spec", "python"],
    ["internal/text", "internal/testkit"],
]
DEPTH = {group: depth for depth, layer in enumerate(LAYERS) for group in layer}


def group_of(package: str) -> str:
    folder = package.removeprefix(MODULE).lstrip("/") or "."
    groups = [group for group in DEPTH if f"{folder}/".startswith(f"{group}/")]
    if not groups:
        sys.exit(f"{folder} is in no layer; move it into a group, or add it to scripts/layers.py")
    return max(groups, key=len)


def upward_imports() -> Iterator[str]:
    command = ["go", "list", "-e", "-f", '{{.ImportPath}} {{join .Imports " "}}', "./..."]
    for line in subprocess.check_output(command, text=True).splitlines():
        package, *imports = line.split()
        own = group_of(package)
        for imported in imports:
            other = group_of(imported) if imported.startswith(MODULE) else own
            if other != own and DEPTH[other] <= DEPTH[own]:
                yield f"{package} imports {imported}, but {other} is not below {own}"


def imported_names(file: Path) -> Iterator[str]:
    """Yield all that a file imports, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def python_cycles() -> Iterator[str]:
    # The top package is left out, since it only names the public API, and imports it on first use.
    files = {
        ".".join(file.with_suffix("").parts[1:]).removesuffix(".__init__"): file
        for file in Path("python/corral").rglob("*.py")
        if file != Path("python/corral/__init__.py")
    }
    graph = {
        module: {n if n in files else n.rpartition(".")[0] for n in imported_names(file)}
        for module, file in files.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "an import cycle: " + " -> ".join(reversed(error.args[1]))


if __name__ == "__main__":
    sys.exit("\n".join([*upward_imports(), *python_cycles()]) or 0)
