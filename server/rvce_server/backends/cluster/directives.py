"""The `#SBATCH` or `#PBS` lines of a batch script, read as its own scheduler reads them. No I/O."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from rvce.core.errors import DescriptionError
from rvce.core.model.spec import Resources
from rvce.core.text import printable
from rvce_server.backends.cluster import units

_PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS"}

# Options are known here by sbatch's long names.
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


@dataclass(frozen=True)
class Directive:
    name: str
    value: str
    words: tuple[str, ...]  # as written
    line: int


@dataclass(frozen=True)
class Directives:
    family: str  # slurm or pbs; empty for a script that has no directives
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
        if self.family == "pbs":
            return units.pbs_time(self.pairs("resources").get("walltime", "")) or None
        return -(-(units.slurm_time(self.get("time")) or 0) // 60) * 60 or None

    def resources(self) -> Resources:
        """What the script asks for, as far as another scheduler can understand it."""
        return _pbs_resources(self) if self.family == "pbs" else _slurm_resources(self)


def read(script: str, backend: str) -> Directives:
    """A script may carry both kinds, and then those of the back end count."""
    for family in sorted(_PREFIXES, key=lambda family: family != backend):
        if found := _read(script, family):
            return Directives(family, tuple(found))
    return Directives("")


def _read(script: str, family: str) -> list[Directive]:
    found: list[Directive] = []
    script = re.sub(r"(?m)^(#PBS.*)\\\n", r"\1", script)
    for number, line in enumerate(script.split("\n"), 1):
        line = line.strip() if family == "pbs" or not line.strip() else line
        if line and not line.lstrip().startswith("#") and (number, line) != (1, ":"):
            break  # the first command
        if not re.match(rf"{_PREFIXES[family]}\s", line):
            continue
        try:
            words = shlex.split(line.removeprefix(_PREFIXES[family]), comments=True)
        except ValueError as error:
            raise _mistake(number, line, str(error).lower()) from None
        found += _options(words, family, number)
    return found


def _options(words: list[str], family: str, line: int) -> list[Directive]:
    found = []
    while words:
        if not words[0].startswith("-"):
            raise _mistake(line, words[0], "rvce expected an option here")
        takes_next = len(words) > 1 and not re.match(r"-\D", words[1])
        written, words = words[: 1 + takes_next], words[1 + takes_next :]
        if written[0].startswith("--"):
            name, _, value = written[0][2:].partition("=")
        else:
            name, value = _NAMES[family].get(written[0][:2], written[0][:2]), written[0][2:]
        found.append(Directive(name, value or "".join(written[1:]), tuple(written), line))
    return found


def _mistake(line: int, text: str, why: str) -> DescriptionError:
    return DescriptionError(f"line {line} of the script, at `{printable(text)}`: {why}")


def _slurm_resources(script: Directives) -> Resources:
    nodes = units.count(script.get("nodes").partition("-")[0])
    per_node = units.count(script.get("ntasks-per-node"))
    ranks = units.count(script.get("ntasks")) or (per_node and per_node * (nodes or 1)) or nodes
    cpus = units.count(script.get("cpus-per-task"))
    per_cpu = units.size(script.get("mem-per-cpu"), 1 << 20) or 0
    on_a_node = (cpus or 1) * -(-(ranks or 1) // (nodes or 1))
    gres = re.search(r"\bgpu(?::[a-zA-Z][^:,]*)?(?::(\d+))?", script.get("gres"))
    gpus = (script.get("gpus-per-node") or script.get("gpus")).rpartition(":")[2]
    return Resources(
        cpus=cpus,
        ranks=ranks,
        nodes=nodes,
        memory=units.size(script.get("mem"), 1 << 20) or per_cpu * on_a_node or None,
        gpus=int(gres[1] or 1) if gres else units.count(gpus),
        time=script.time(),
    )


def _pbs_resources(script: Directives) -> Resources:
    """Only the first kind of chunk is read."""
    asked = script.pairs("resources")
    first, *rest = (asked.get("select") or asked.get("nodes", "")).partition("+")[0].split(":")
    chunk = dict(item.split("=", 1) for item in (first, *rest) if "=" in item)
    nodes = units.count(first)
    cpus = units.count(chunk.get("ncpus") or asked.get("ncpus", ""))
    per_node = units.count(chunk.get("mpiprocs") or chunk.get("ppn", "")) or 1
    total = units.size(asked.get("mem", "")) or 0
    return Resources(
        cpus=cpus and max(1, cpus // per_node),
        ranks=units.count(asked.get("procs", "")) or (nodes and nodes * per_node),
        nodes=nodes,
        memory=units.size(chunk.get("mem", "")) or total // (nodes or 1) or None,
        gpus=units.count(chunk.get("ngpus") or chunk.get("gpus", "")),
        time=script.time(),
    )
