"""A batch script's directives, such as its `#SBATCH` lines, read as its scheduler reads them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from rvce.core.errors import DescriptionError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.storage.records import Frozen
from rvce.core.text import printable

# The long names of each back end's short options.
_NAMES = {
    "slurm": {
        "-J": "job-name",
        "-p": "partition",
        "-A": "account",
        "-t": "time",
        "-a": "array",
        "-o": "output",
        "-e": "error",
        "-i": "input",
        "-D": "chdir",
        "-H": "hold",
        "-N": "nodes",
        "-n": "ntasks",
        "-c": "cpus-per-task",
        "-G": "gpus",
        "-W": "wait",
    },
    "pbs": {
        "-N": "job-name",
        "-q": "partition",
        "-A": "account",
        "-t": "array",
        "-J": "array",
        "-o": "output",
        "-e": "error",
        "-j": "join",
        "-d": "chdir",
        "-h": "hold",
        "-S": "shell",
        "-v": "export",
        "-r": "rerun",
        "-l": "resources",
        "-z": "wait",
    },
}
_LOOSE = "pbs"  # whose directives may be indented, and go on after a backslash
_CONTINUED = re.compile(rf"(?m)^[ \t]*#{CLUSTERS[_LOOSE].directive}(.*\\\n)+.*")


class Directive(Frozen):
    """One option. All schedulers' options are known here by sbatch's long names."""

    name: str
    value: str
    words: tuple[str, ...]  # as written
    line: int


class Directives(Frozen):
    """A script's directives."""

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

    @property
    def requeue(self) -> bool | None:
        """Whether the scheduler may start the script again, if it says."""
        said = [each for each in self.all if each.name in ("requeue", "no-requeue", "rerun")]
        return (said[-1].name == "requeue" or said[-1].value == "y") if said else None


def normal(script: str) -> str:
    """With no BOM, and plain line ends. A lone CR is one only if the first line ends so."""
    script = re.sub("\r\r?\n", "\n", script.removeprefix("\ufeff"))
    return script.replace("\r", "\n") if re.match(".*\r", script) else script


def read(script: str, backend: str | None) -> Directives:
    """A script's directives. If it has several kinds, those of `backend` count."""
    script = _CONTINUED.sub(_joined, normal(script))
    for name in sorted(CLUSTERS, key=lambda name: name != backend):
        if found := tuple(_read(script, f"#{CLUSTERS[name].directive}", name)):
            return Directives(name, found)
    return Directives()


def _joined(lines: re.Match[str]) -> str:
    """As one line, and then blank ones, so that later lines keep their numbers."""
    return lines[0].replace("\\\n", "") + "\n" * lines[0].count("\n")


def _read(script: str, prefix: str, backend: str) -> Iterator[Directive]:
    for number, line in enumerate(script.split("\n"), 1):
        line = line.strip() if backend == _LOOSE or not line.strip() else line
        if line and not line.lstrip().startswith("#") and (number, line) != (1, ":"):
            break  # the first command
        if not re.match(rf"{prefix}\s", line):
            continue
        try:
            words = shlex.split(line.removeprefix(prefix), comments=True)
        except ValueError as error:
            raise _mistake(number, line, str(error).lower()) from None
        yield from _options(words, _NAMES[backend], number)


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
        yield Directive(name, value or "".join(written[1:]), tuple(written), line)


def _mistake(line: int, text: str, why: str) -> DescriptionError:
    return DescriptionError(f"line {line} of the script, at `{printable(text)}`: {why}")
