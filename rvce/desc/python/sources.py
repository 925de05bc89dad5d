"""The dependencies that a pyproject.toml takes from elsewhere than the index, for uv or Poetry.

pip knows nothing of them, and would install the index's package of the same name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rvce.core.python.recipe import canonical, name_in
from rvce.desc import values
from rvce.desc.mistakes import BadValue, quote
from rvce.desc.python import projects
from rvce.desc.python.projects import Toml, table


class Source(NamedTuple):
    """One of a `path`, a `url` and the URLs of `indexes`."""

    path: Path | None = None
    url: str = ""
    indexes: tuple[str, ...] = ()


def wanted(lines: Iterable[str]) -> dict[str, set[str]]:
    """The extras that these requirements ask of each package. One with a URL has its source."""
    found: dict[str, set[str]] = {}
    settled = {""}
    for line in lines:
        extras = re.match(r"[\w.-]*\s*(?:\[([^\]]*)\])?\s*(@?)", line)
        assert extras
        found.setdefault(name_in(line), set()).update(values.words(extras[1] or ""))
        settled |= {name_in(line)} if extras[2] else set()
    return {name: extras for name, extras in found.items() if name not in settled}


def needs(folder: Path, extras: Iterable[str]) -> list[str]:
    """A project's requirements. If only its build can tell, all that have a source may be."""
    toml = projects.pyproject(folder)
    project, poetry = table(toml, "project"), table(toml, "tool", "poetry", "dependencies")
    optional = {canonical(k): v for k, v in table(project, "optional-dependencies").items()}
    lines, chosen = _texts(project.get("dependencies")), list(map(canonical, extras))
    for extra in chosen:
        lines += _texts(optional.get(extra))
        more = wanted(lines).get(canonical(str(project.get("name"))), ())
        chosen += {*map(canonical, more)} - {*chosen}
    lines += (name for name, it in poetry.items() if chosen or not table(it).get("optional"))
    if not project or any("dependencies" in it for it in _texts(project.get("dynamic"))):
        grouped = wanted(line for it in projects.groups(toml).values() for line in _texts(it))
        lines += (it for it in table(toml, "tool", "uv", "sources") if canonical(it) not in grouped)
    return lines


def find(folder: Path, name: str) -> Source | None:
    """Where the pyproject.toml in `folder` takes a package from, if it says."""
    toml = projects.pyproject(folder)
    uv = table(toml, "tool", "uv")
    choices = _choices(table(uv, "sources"), name)
    for listed in (table(toml, "tool", "poetry", "dependencies"), *projects.groups(toml).values()):
        own = _choices(table(listed), name)
        choices = choices or own * any("path" in it for it in own)
    if not choices:
        return None
    if all("index" in it for it in choices):
        stated = uv.get("index")
        indexes = map(table, stated if isinstance(stated, list) else ())
        urls = {str(it.get("name")): str(it.get("url")) for it in indexes}
        return Source(indexes=tuple(urls.get(str(it["index"]), "?") for it in choices))
    if len(choices) == 1 and "marker" not in (it := choices[0]):
        below = f"#subdirectory={it['subdirectory']}" if "subdirectory" in it else ""
        at = it.get("rev") or it.get("tag") or it.get("branch")
        if "path" in it:
            return Source(folder / str(it["path"]))
        if "git" in it:
            repository = str(it["git"]).removeprefix("git+")
            return Source(url=f"git+{repository}" + f"@{at}" * bool(at) + below)
        if "url" in it:
            return Source(url=f"{it['url']}{below}")
        if it.get("workspace") and (member := _member(folder, uv, name)):
            return Source(member)
    raise BadValue(
        f"rvce cannot tell which source of {quote(name)} pyproject.toml means, and the index's "
        f"package may be another. Give it in `packages`, as a folder or as {quote(f'{name} @ URL')}"
    )


def _choices(listed: Toml, name: str) -> list[Toml]:
    found: object = next((it for key, it in listed.items() if canonical(key) == name), [])
    return [table(it) for it in (found if isinstance(found, list) else [found])]


def _member(folder: Path, uv: Toml, name: str) -> Path | None:
    patterns = (it.strip("/") for it in _texts(table(uv, "workspace").get("members")))
    inside = (it for it in patterns if it.strip("./") and ".." not in it)
    places = (place for pattern in inside for place in sorted(folder.glob(pattern)))
    own = (it for it in (folder, *places) if it.resolve().is_relative_to(folder.resolve()))
    return next((place for place in own if name_of(place) == name), None)


def name_of(folder: Path) -> str:
    """A project's name, if its pyproject.toml states it."""
    toml = projects.pyproject(folder)
    stated = table(toml, "project").get("name") or table(toml, "tool", "poetry").get("name")
    return canonical(str(stated or ""))


def _texts(value: object) -> list[str]:
    return [it for it in value if isinstance(it, str)] if isinstance(value, list) else []
