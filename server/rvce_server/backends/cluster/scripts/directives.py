"""A batch script's directives, such as its `#SBATCH` lines, read as its scheduler reads them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from rvce.core.errors import DescriptionError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.spec import Resources
from rvce.core.text import printable
from rvce_server.backends.cluster.dialect import load
from rvce_server.store.job import Job


@dataclass(frozen=True)
class Directive:
    """One option. All schedulers' options are known here by sbatch's long names."""

    name: str
    value: str
    words: tuple[str, ...]  # as written
    line: int


@dataclass(frozen=True)
class Directives:
    """A script's directives. Each back end's `Script` says what they mean; this class has none."""

    NAMES: ClassVar[dict[str, str]] = {}  # of the short options
    LOOSE: ClassVar[bool] = False  # a directive may be indented, and go on after a backslash
    backend: str = ""  # which they were written for
    all: tuple[Directive, ...] = ()

    def get(self, name: str) -> str:
        return next((each.value for each in reversed(self.all) if each.name == name), "")

    def has(self, name: str) -> bool:
        return any(each.name == name for each in self.all)

    def pairs(self, name: str) -> dict[str, str]:
        """For an option that takes `a=1,b=2`, and may be repeated."""
        items = ",".join(each.value for each in self.all if each.name == name).split(",")
        return dict(item.split("=", 1) for item in items if "=" in item)

    def mistake(self, name: str, why: str) -> DescriptionError:
        found = next(each for each in reversed(self.all) if each.name == name)
        return _mistake(found.line, " ".join(found.words), why)

    def time(self) -> float | None:
        return None

    def resources(self) -> Resources:
        """What the script asks for, as far as another scheduler can understand it."""
        return Resources()

    def left_open(self, described: Resources) -> Resources:
        """Those of `[job]`'s resources about which the script says nothing."""
        asked = self.resources()
        if asked.nodes or asked.ranks:  # neither makes sense with the other from elsewhere
            described = replace(described, nodes=None, ranks=None)
        if asked.gpus:
            described = replace(described, gpus=None, gpu_type=None)
        cpus, memory = (None if asked.cpus else described.cpus), described.memory
        return replace(described, cpus=cpus, memory=None if asked.memory else memory)

    def stand_in(self, job: Job, hosts: list[str], folder: Path) -> dict[str, str]:
        """The variables that its scheduler would set, where another back end runs the script."""
        return {}

    def array_variables(self, env: dict[str, str], indices: list[int]) -> dict[str, str]:
        """The variables that tell the script of its task, `RVCE_TASK_ID`."""
        return {}

    def file_name(self, stream: str, env: dict[str, str], name: str) -> str:
        """The file for `input`, `output` or `error`, if it names one. `name` is the job's."""
        return ""


def read(script: str, backend: str | None) -> Directives:
    """A script's directives. If it has several kinds, those of `backend` count."""
    kinds: dict[str, type[Directives]] = {
        name: load(name, "user_script").Script for name in CLUSTERS
    }
    for name in (name for name in kinds if kinds[name].LOOSE):
        script = re.sub(rf"(?m)^(#{CLUSTERS[name].directive}.*)\\\n", r"\1", script)
    for name in sorted(kinds, key=lambda name: name != backend):
        if found := tuple(_read(script, f"#{CLUSTERS[name].directive}", kinds[name])):
            return kinds[name](name, found)
    return Directives()


def _read(script: str, prefix: str, kind: type[Directives]) -> Iterator[Directive]:
    for number, line in enumerate(script.split("\n"), 1):
        line = line.strip() if kind.LOOSE or not line.strip() else line
        if line and not line.lstrip().startswith("#") and (number, line) != (1, ":"):
            break  # the first command
        if not re.match(rf"{prefix}\s", line):
            continue
        try:
            words = shlex.split(line.removeprefix(prefix), comments=True)
        except ValueError as error:
            raise _mistake(number, line, str(error).lower()) from None
        yield from _options(words, kind.NAMES, number)


def _options(words: list[str], names: dict[str, str], line: int) -> Iterator[Directive]:
    while words:
        if not words[0].startswith("-"):
            raise _mistake(line, words[0], "rvce expected an option here")
        takes_next = len(words) > 1 and not re.match(r"-\D", words[1])
        written, words = words[: 1 + takes_next], words[1 + takes_next :]
        if written[0].startswith("--"):
            name, _, value = written[0][2:].partition("=")
        else:
            name, value = names.get(written[0][:2], written[0][:2]), written[0][2:]
        yield (Directive(name, value or "".join(written[1:]), tuple(written), line))


def _mistake(line: int, text: str, why: str) -> DescriptionError:
    return DescriptionError(f"line {line} of the script, at `{printable(text)}`: {why}")
