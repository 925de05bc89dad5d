"""Divides the far end's code into the base agent and its parts. Pure: sources in, archives out.

A part is one of `_PARTS`, or a module in `requests/` that an ordinary run does not need, together
with whatever only parts import. An archive is name, content, name, content..., parted by NULs.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rvce.link.agent.minify import minify

BASE = "base"

_PARTS = (
    "rvce_server.jobs.manage",
    "rvce_server.backends.builtin.sharing",
    "rvce_server.backends.builtin.rehearsal",
    "rvce_server.backends.builtin.admin",
    "rvce_server.backends.cluster",
    "rvce_server.runner.tracing",
    "rvce_server.runner.parallel",
)
_REQUESTS = "rvce_server.agent.handlers."
# What an ordinary run loads by a computed name, which no import shows.
_ALWAYS = {
    "rvce_server.agent.main",
    "rvce_server.backends.builtin.backend",
    "rvce_server.agent.run",
    "rvce_server.agent.install_part",
    "rvce_server.backends.builtin.scheduler.scheduler",
}


def pack(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """The archive of `BASE` and of each part, by name. `sources` is keyed by relative path."""
    graph = _Graph(sources)
    entries = {unit for unit in graph.files if unit in _PARTS or unit.startswith(_REQUESTS)}
    entries -= _ALWAYS
    for_parts = graph.reach(entries, entries)
    roots = {unit for unit in graph.files if unit.startswith("rvce_server")} - for_parts
    base = graph.reach(roots | (_ALWAYS & graph.files.keys()), entries)
    parts = sorted(graph.files.keys() - base)
    archives = {
        part: _archive(graph.content(graph.reach([part], entries) - base)) for part in parts
    }
    archives[BASE] = _archive(graph.content(base) | {"parts/index": "\n".join(parts).encode()})
    return archives


class _Graph:
    """Which units need which. A unit is a module with its data files, or all of a listed part."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self.files: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._mentions: dict[str, set[str]] = defaultdict(set)
        self._imports_at_once: dict[str, set[str]] = defaultdict(set)
        trees = minify({path: text for path, text in sources.items() if path.endswith(".py")})
        for path, content in sources.items():
            unit = _unit(_module(path))
            if tree := trees.get(path):
                content = ast.unparse(tree).encode()
                self._mentions[unit] |= _units(ast.walk(tree)) | set(_packages(unit))
                self._imports_at_once[unit] |= _units(tree.body)
            self.files[unit][path] = content

    def reach(self, starts: Iterable[str], entries: set[str]) -> set[str]:
        """All that `starts` may need, but for those `entries` that they import only on demand."""
        found, waiting = set(), list(starts)
        while waiting:
            unit = waiting.pop()
            if unit in self.files and unit not in found:
                found.add(unit)
                waiting += (self._mentions[unit] - entries) | self._imports_at_once[unit]
        return found

    def content(self, units: set[str]) -> dict[str, bytes]:
        return {path: text for unit in units for path, text in self.files[unit].items()}


def _module(path: str) -> str:
    """A data file belongs to its package."""
    is_module = path.endswith(".py") and not path.endswith("/__init__.py")
    return (path.removesuffix(".py") if is_module else path.rpartition("/")[0]).replace("/", ".")


def _unit(module: str) -> str:
    return next((part for part in _PARTS if module.startswith(f"{part}.")), module)


def _packages(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module


def _units(nodes: Iterable[ast.AST]) -> set[str]:
    """What these import, or name in a string, as for `python_command`."""
    names: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.append(node.value)
    return {_unit(name) for name in names if name.startswith("rvce")}


def _archive(files: Mapping[str, bytes]) -> bytes:
    # Files are installed in this order, so no module is ever there without its data.
    order = sorted(files, key=lambda path: (path.endswith(".py"), path))
    return b"\0".join(field for path in order for field in (path.encode(), files[path]))
