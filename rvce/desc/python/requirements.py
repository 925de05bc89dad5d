"""Requirements files, flattened: includes are put in, and what is in this folder is set apart.

pip still reads each line. All that is decided here is what belongs to the job's own files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from rvce.core.python.recipe import BUILD_FILES, LocalProject, Recipe, fingerprint, name_in
from rvce.core.secrets import mask_text
from rvce.core.text import printable
from rvce.desc import decode, values
from rvce.desc.mistakes import BadValue, quote
from rvce.desc.python import projects, sources

_LARGEST = 4 << 20
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_LONG = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links"}
_LOCAL = re.compile(
    r"(?:[\w.-]+\s*(\[[^\]]*\])?\s*@\s*)?(?:file:(?!//))?"
    r"([^\[;#]+?)(?:#egg=[\w.-]+)?(\[[^\]]*\])?(\s*;.*|\s+--.*)?"
)
# What may follow a name: extras, then a URL or versions, a marker, and options.
_PLAUSIBLE = re.compile(
    r"[\w.-]+\s*(\[[^\]]*\])?\s*(@.+|\(?(\s*(===?|[<>]=?|[!~]=)\s*[^\s,;()=]+\s*,?)*+\)?)"
    r"\s*(;.*|--.*)?"
).fullmatch
# Where conda built a package, which is what `pip freeze` then gives for it.
_OF_CONDA = re.compile(r"@\s*file://\S*(_\d{10,}/work|/(conda-bld|feedstock_root|croot)/)").search


class Requirements:
    """Gathers a recipe's lines. Paths are relative to `folder`, as they are to the job's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.may_read: Callable[[Path], bool] = lambda path: True
        self.requirements: list[str] = []
        self.packages: list[str] = []
        self._constraints: list[str] = []
        self._options: list[str] = []
        self._archives: dict[str, str] = {}
        self._projects: dict[str, LocalProject] = {}
        self._files: set[tuple[str, bool]] = set()
        self.warnings: list[str] = []

    def recipe(self, interpreter: str) -> Recipe:
        lines = (self._options, self.requirements, self._constraints, self.packages)
        options, requirements, constraints, packages = (tuple(dict.fromkeys(it)) for it in lines)
        local = tuple(self._projects.values())
        return Recipe(
            interpreter, options, requirements, constraints, packages, self._archives, local
        )

    def files(self) -> tuple[str, ...]:
        """Those that it has read, or would have if they were there."""
        built = (f"{project}/{name}" for project in self._projects for name in BUILD_FILES)
        listed = (os.path.relpath(path, self.folder.resolve()) for path, _ in self._files)
        return tuple(sorted({*listed, *built, *self._archives}))

    def add_sources(self, top: str | None) -> None:
        """Take in what the projects, and the pyproject.toml in `top`, have their own source for."""
        done: set[tuple[str, ...]] = set()
        while True:
            asked = [(top, name, it) for name, it in sources.wanted(self.packages).items() if top]
            for path, project in self._projects.items():
                needs = sources.wanted(sources.needs(self.folder / path, project.extras))
                asked += ((path, name, extras) for name, extras in needs.items())
            new = {(str(path), name, *sorted(extras)) for path, name, extras in asked} - done
            if not new:
                return
            for path, name, *extras in sorted(new):
                self._add_source([path, top or path], name, tuple(extras))
            done |= new

    def _add_source(self, folders: list[str], name: str, extras: tuple[str, ...]) -> None:
        lines = [*self.requirements, *self.packages]
        own = [path for path in self._projects if sources.name_of(self.folder / path) == name]
        if own:
            self.add_local(own[0], extras)
        if own or any(name_in(it) == name and not sources.wanted([it]) for it in lines):
            return
        found = (sources.find(self.folder / folder, name) for folder in folders)
        if not (source := next(filter(None, found), None)):
            return
        if source.path and not self.add_local(path := self._within(source.path), extras):
            self.add(f"./{path}", self.packages)
        elif source.url:
            self.packages.append(f"{name} @ {source.url}")
        elif source.indexes and not any(
            url.rstrip("/") in line for url in source.indexes for line in self._options
        ):
            self.warnings.append(
                f"pyproject.toml takes {quote(name)} from an index of its own, which pip does not "
                f"know. Put `--extra-index-url {printable(mask_text(source.indexes[0]))}` in a "
                "requirements file, with the version that only that index has"
            )

    def add_file(self, path: Path, constrains: bool = False) -> None:
        if (key := (os.path.realpath(path), constrains)) in self._files or not self.may_read(path):
            return
        self._files.add(key)
        name = os.path.relpath(path, self.folder)
        if path.suffix in (".yml", ".yaml"):
            raise BadValue(
                f"{quote(name)} looks like a conda file, which is not read. List its packages for "
                "pip, or leave out [python] and activate the environment in [setup]"
            )
        if not path.is_file():
            is_package = path.suffix not in (".txt", ".in") and _is_plausible(name)
            hint = f"; for a package, write {quote(f'packages = {name}')}" * is_package
            raise BadValue(f"there is no file {quote(name)}{hint}")
        for number, line in _logical_lines(decode.read_text(path, _LARGEST)):
            try:
                self._add_line(line, path.parent, constrains)
            except BadValue as error:
                raise BadValue(f"{printable(name)}:{number}: {error}") from None

    def add(self, requirement: str, lines: list[str]) -> None:
        """A package goes into `lines`. So does a local archive, but not a local project."""
        if _OF_CONDA(requirement):
            raise BadValue(
                f"{quote(name_in(requirement))} is given as the folder in which conda built it. "
                "Write the file with `pip list --format=freeze`, and not `pip freeze`"
            )
        local = _LOCAL.fullmatch(requirement)
        path = values.unquote(local[2].strip()).replace("\\", "/") if local else ""
        path = unquote(path) if "file:" in requirement else path
        is_path = path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)
        if not local or not is_path or re.match(r"[/~]|.*(://|\$\{)", path):
            if not (is_path or "://" in requirement or _is_plausible(requirement)):
                between = "a comma" if lines is self.packages else "a new line"
                raise BadValue(
                    f"{quote(requirement)} is not a requirement; write one such as `numpy` or "
                    f"`numpy==2.1`, with {between} before the next"
                )
            return lines.append(requirement)
        extras, rest = local[1] or local[3] or "", local[4] or ""
        if self.add_local(path + extras):
            return None
        if not (self.folder / path).is_file():
            raise BadValue(f"there is no {quote(path)}")
        name = self._note_archive(self.folder / path)
        return lines.append(f"./{name}{extras}{rest.replace(';', ' ;', 1)}")

    def add_local(self, typed: str, extras: tuple[str, ...] = ()) -> bool:
        """Take in `PATH` or `PATH[EXTRAS]` as a project, if it is a folder."""
        path, _, more = typed.partition("[")
        if not (place := self.folder / path).is_dir():
            return False
        name = self._within(place)
        known = self._projects[name].extras if name in self._projects else ()
        wanted = tuple(sorted({*known, *extras, *values.words(more.rstrip("]"))}))
        if self.may_read(place):
            self._projects[name] = projects.read(place, name, wanted)
        return True

    def _add_line(self, line: str, beside: Path, constrains: bool) -> None:
        lines = self._constraints if constrains else self.requirements
        if not (option := _OPTION.fullmatch(line)):
            return self.add(line, lines)
        flag, value = _LONG.get(option[1], option[1]), values.unquote(option[2])
        path = value.replace("\\", "/")
        if flag == "--editable":
            self.add(value, lines)
        elif "://" in value or path.startswith("/") or "${" in value:
            (lines if flag in ("--requirement", "--constraint") else self._options).append(line)
        elif flag in ("--requirement", "--constraint"):
            self.add_file(beside / path, flag == "--constraint")
        elif flag == "--find-links" and (place := self._links(beside / path, self.folder / path)):
            self._options.append(f'--find-links "{place}"')
        else:
            self._options.append(line)
        return None

    def _links(self, *places: Path) -> str | None:
        """The first of these that is a folder, whose archives are then part of the recipe."""
        place = next(filter(Path.is_dir, places), None)
        for path in sorted(place.iterdir()) if place and self.may_read(place) else ():
            if path.name.endswith(_ARCHIVES):
                self._note_archive(path)
        return self._within(place) if place else None

    def _note_archive(self, path: Path) -> str:
        name = self._within(path)
        try:
            self._archives[name] = fingerprint(path) if self.may_read(path) else ""
        except OSError as error:
            raise BadValue(f"cannot read {quote(name)}: {error.strerror}") from None
        return name

    def _within(self, path: Path) -> str:
        name = Path(os.path.relpath(path, self.folder))
        if name.parts[:1] == ("..",):
            raise BadValue(
                f"{quote(name.as_posix())} is outside the description's folder, so the job will "
                "not have it. Move the description to a folder that holds both"
            )
        return name.as_posix()


def _is_plausible(requirement: str) -> bool:
    return "${" in requirement or bool(name_in(requirement) and _PLAUSIBLE(requirement))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number, joined where one ends in `\\`, and without its comment."""
    begun, first = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        first = first or number
        begun += line.removesuffix("\\")
        if not line.endswith("\\"):
            if whole := re.sub(r"\s+", " ", begun.replace("\u200b", "")).strip():
                yield first, whole
            begun, first = "", 0
