"""A recipe as arguments of `pip install` or `pip download`.

A local project takes part as a stub: a wheel that has its metadata and no code. So pip alone deals
with its extras and markers, and with a dependency that needs the project in turn.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rvce.core.python.recipe import HASH, Recipe, canonical, name_in

_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_BY_PATH = re.compile(r"^(Requires-Dist: ([\w.-]+)[^@;]*?)\s*@\s*((?:file:|(?![\w+]+:))\S+)")


class Stub(NamedTuple):
    """What pip must know of a local project."""

    name: str
    version: str
    needs: tuple[str, ...]  # lines of metadata
    extras: tuple[str, ...]  # those that are asked for

    @classmethod
    def of(cls, metadata: str, extras: tuple[str, ...]) -> Stub:
        fields = HeaderParser().parsestr(metadata)
        keys = ("Requires-Python", "Provides-Extra", "Requires-Dist")
        needs = sorted(f"{key}: {value}" for key in keys for value in fields.get_all(key, ()))
        return cls(canonical(fields["Name"]), fields["Version"], tuple(needs), extras)

    @property
    def stem(self) -> str:
        return f"{self.name.replace('-', '_')}-{self.version.replace('-', '_')}"

    @property
    def file_name(self) -> str:
        return f"{self.stem}-py3-none-any.whl"

    @property
    def metadata(self) -> str:
        head = ("Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}")
        return "".join(f"{line}\n" for line in (*head, *self.needs))

    @property
    def unknown_extras(self) -> list[str]:
        """pip would only warn of these."""
        fields = (line.partition(": ") for line in self.needs)
        known = {canonical(value) for key, _, value in fields if key == "Provides-Extra"}
        return [extra for extra in self.extras if canonical(extra) not in known]

    def write(self, folder: Path) -> str:
        """Returns the requirement that names it."""
        path = folder / self.file_name
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in (("METADATA", self.metadata), ("WHEEL", _WHEEL), ("RECORD", "")):
                wheel.writestr(f"{self.stem}.dist-info/{name}", text)
        return f"{path}[{','.join(self.extras)}]" if self.extras else str(path)


def together(stubs: Sequence[Stub], recipe: Recipe) -> list[Stub]:
    """Where one needs a local project or archive by its path, as with Poetry, the name will do."""
    names = {stub.name for stub in stubs}
    archives = tuple(f"/{name.rpartition('/')[2]}" for name in recipe.archives)

    def by_name(found: re.Match[str]) -> str:
        is_known = canonical(found[2]) in names or unquote(found[3]).endswith(archives)
        return found[1] if is_known else found[0]

    return [it._replace(needs=tuple(_BY_PATH.sub(by_name, n) for n in it.needs)) for it in stubs]


def rounds(
    recipe: Recipe, stubs: Sequence[Stub], scratch: Path, first: Sequence[str] = ()
) -> list[list[str]]:
    """The arguments of each call of pip. Their files go in `scratch`, and start with `first`.

    Where one requirement has a hash pip wants them of all, so the others take a second call.
    """

    def file(flag: str, name: str, lines: Sequence[str]) -> list[str]:
        return [flag, write_lines(scratch / name, lines)] if lines else []

    options, limits = [*first, *recipe.options], recipe.constraints
    local = [stub.write(scratch) for stub in stubs]
    calls, wanted = [], recipe.wanted
    if "--require-hashes" in options or any(map(HASH.search, (*recipe.requirements, *limits))):
        if recipe.requirements:
            hashed = file("-r", "hashed.txt", [*options, *recipe.requirements])
            calls.append([*hashed, *file("-c", "hashed-constraints.txt", limits)])
        options = [line for line in options if line != "--require-hashes"]
        named = filter(name_in, (*recipe.requirements, *limits))
        limits = tuple(re.sub(r"\[.*?\]", "", HASH.sub("", line), count=1) for line in named)
        wanted = recipe.packages
    if wanted or local:
        listed = file("-r", "requirements.txt", [*options, *wanted])
        calls.append([*listed, *file("-c", "constraints.txt", limits), *local])
    return calls


def write_lines(path: Path, lines: Sequence[str]) -> str:
    """Write a requirements file. Its BOM keeps pip from reading it by the locale."""
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8-sig")
    return str(path)
