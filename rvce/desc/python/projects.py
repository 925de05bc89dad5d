"""What a Python project's own files say that it needs. None of its code is run."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rvce.core.python.recipe import BUILD_FILES, LocalProject, canonical, digest, fingerprint
from rvce.core.python.versions import build_text
from rvce.desc import decode
from rvce.desc.mistakes import BadValue, quote, unknown

Toml = dict[str, Any]

_LARGEST = 4 << 20
_ENTRY_POINTS = {"scripts", "gui-scripts", "entry-points"}


def pyproject(folder: Path) -> Toml:
    """Empty if there is none."""
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(decode.read_text(path, _LARGEST)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise BadValue(f"pyproject.toml is not valid TOML: {error}") from None


def table(toml: object, *keys: str) -> Toml:
    """The table at these keys, or an empty one."""
    for key in keys:
        toml = toml.get(key) if isinstance(toml, dict) else None
    return toml if isinstance(toml, dict) else {}


def read(folder: Path, name: str, extras: tuple[str, ...]) -> LocalProject:
    if not any((folder / file).is_file() for file in BUILD_FILES):
        raise BadValue(f"{quote(name)} has no pyproject.toml or setup.py, so it is no project")
    toml = pyproject(folder)
    project, poetry = table(toml, "project"), table(toml, "tool", "poetry")
    dynamic = set(_texts(project.get("dynamic", []), "dynamic"))
    is_static = "name" in project and not dynamic & {"dependencies", "optional-dependencies"}
    has_setup = any((folder / file).is_file() for file in BUILD_FILES[1:])
    if poetry.get("package-mode") is False:
        own = _texts(project.get("dependencies", []), "dependencies")
        needs = [*own, *_from_poetry(table(poetry, "dependencies"))]
        project = {"name": "application", **project, "dependencies": needs}
        return LocalProject(name, extras, _metadata(project, extras), is_built=False)
    if not is_static:
        return LocalProject(name, extras, digest=digest(build_text(folder), _lists_in(folder)))
    system = table(toml, "build-system")
    is_built = bool(system or has_setup or dynamic or _ENTRY_POINTS & project.keys())
    hooks = table(toml, "tool", "hatch", "build"), build_text(folder) if has_setup else ""
    return LocalProject(
        name, extras, _metadata(project, extras), is_built, digest(repr(system), repr(hooks))
    )


def groups(toml: Toml) -> Toml:
    """Its dependency groups by name: the standard's as lists, and Poetry's as tables."""
    poetry = table(toml, "tool", "poetry")
    found = {"dev": old} if (old := table(poetry, "dev-dependencies")) else {}
    found |= {name: table(it, "dependencies") for name, it in table(poetry, "group").items()}
    found |= table(toml, "dependency-groups")
    return {canonical(name): members for name, members in found.items()}


def group(folder: Path, name: str) -> list[str]:
    """The requirements of a dependency group, and of those that it includes."""
    known, names, lines = groups(pyproject(folder)), [canonical(name)], []
    for each in names:
        if each not in known:
            raise BadValue(
                unknown("group", each, known) if known else "pyproject.toml has no groups"
            )
        members = known[each]
        for member in members if isinstance(members, list) else _from_poetry(table(members)):
            if isinstance(member, str):
                lines.append(member)
            elif (other := canonical(str(table(member).get("include-group")))) not in names:
                names.append(other)
    return lines


def _texts(value: object, key: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise BadValue(f"in pyproject.toml, {quote(key)} must be a list of strings")
    return [" ".join(item.split()) for item in value]


def _metadata(project: Toml, extras: tuple[str, ...]) -> str:
    """Its version is left out unless it is stated."""
    optional = {canonical(k): v for k, v in table(project, "optional-dependencies").items()}
    lines = [f"Name: {project['name']}", f"Version: {project.get('version', '')}"]
    if python := project.get("requires-python"):
        lines.append(f"Requires-Python: {python}")
    lines += (
        f"Requires-Dist: {it}" for it in _texts(project.get("dependencies", []), "dependencies")
    )
    for extra, members in optional.items():
        lines.append(f"Provides-Extra: {extra}")
        for need, _, marker in (it.partition(";") for it in _texts(members, extra)):
            condition = f"({marker}) and " * bool(marker) + f'extra == "{extra}"'
            lines.append(f"Requires-Dist: {need} ; {condition}")
    for extra in extras:
        if canonical(extra) not in optional:
            raise BadValue(
                unknown("extra", extra, optional) if optional else "the project has no extras"
            )
    return "\n".join(lines) + "\n"


def _lists_in(folder: Path) -> dict[str, str]:
    """The files from which a build might read the dependencies."""
    named = re.findall(r"[\w./-]+\.(?:txt|in|lock|json|pip)\b", build_text(folder))
    paths = {folder / name for name in named if ".." not in name and not name.startswith("/")}
    paths |= {*folder.glob("*req*.txt"), *folder.glob("req*/*.txt"), *folder.glob("*req*.in")}
    files = sorted(filter(Path.is_file, paths))
    return {path.relative_to(folder).as_posix(): fingerprint(path) for path in files}


def _from_poetry(dependencies: Toml) -> Iterator[str]:
    """Poetry's own way to write dependencies, as requirements."""
    for name, value in dependencies.items():
        for choice in value if isinstance(value, list) else [value]:
            it = choice if isinstance(choice, dict) else {"version": choice}
            if name == "python" or it.get("optional"):
                continue
            extras = f"[{','.join(it['extras'])}]" if it.get("extras") else ""
            wanted = name + extras + ",".join(map("".join, _bounds(str(it.get("version", "*")))))
            if "path" in it:  # `sources` finds it
                wanted = name + extras
            elif "git" in it:
                at = it.get("rev") or it.get("tag") or it.get("branch")
                wanted = f"{name}{extras} @ git+{it['git']}" + f"@{at}" * bool(at)
            elif "url" in it:
                wanted = f"{name}{extras} @ {it['url']}"
            markers = [f'python_version {op} "{v}"' for op, v in _bounds(it.get("python", "*"))]
            markers += [f"({it['markers']})"] if "markers" in it else []
            markers += [f'sys_platform == "{it["platform"]}"'] if "platform" in it else []
            yield f"{wanted} ; {' and '.join(markers)}" if markers else wanted


def _bounds(constraint: str) -> Iterator[tuple[str, str]]:
    """Operators and versions. Requirements have no `||`, so its last choice stands for it."""
    for operator, version in re.findall(r"([~^<>=!]*)\s*(\d[\w.*+!-]*)", constraint.split("|")[-1]):
        if operator not in ("^", "~"):
            yield operator if operator.strip("=") else "==", version
            continue
        numbers = [int(n) for n in re.findall(r"(?:^|\.)(\d+)", version)]
        first_set = next((i for i, n in enumerate(numbers) if n), len(numbers) - 1)
        kept = first_set if operator == "^" else min(1, len(numbers) - 1)
        yield ">=", version
        yield "<", ".".join(map(str, [*numbers[:kept], numbers[kept] + 1]))
