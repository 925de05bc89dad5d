"""Mistakes that would otherwise show only at the far end, found before they cost link time.

They are warnings, since what is remembered of the far end may be out of date.
"""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rvce.client.remote import probe
from rvce.core.messages.probe import Machine, Nodes
from rvce.core.model.clusters import CLUSTERS, starts_ranks
from rvce.core.model.spec import JobSpec
from rvce.core.text import plural, printable, size_text, some
from rvce.desc.model import Description

#: Looked for by the probe, and in a description's commands.
PROGRAMS = (
    *("cc", "gcc", "clang", "icx", "icc", "c++", "g++", "clang++", "icpx", "icpc", "gfortran"),
    *("ifx", "ifort", "flang", "nvfortran", "nvcc", "rustc", "cargo", "go", "javac", "mpicc"),
    *("mpicxx", "mpic++", "mpifort", "mpif90", "mpiexec", "mpirun", "pvmd", "make", "cmake"),
    *("ninja", "meson", *(kind.submit for kind in CLUSTERS.values())),
)
_LANGUAGES = {
    "CC": ("C compiler", (".c",)),
    "CXX": ("C++ compiler", (".cc", ".cpp", ".cxx")),
    "FC": ("Fortran compiler", (".f", ".f90", ".f95", ".f03", ".f08", ".for")),
    "MPICC": ("MPI compiler for C", ()),
    "MPICXX": ("MPI compiler for C++", ()),
    "MPIFC": ("MPI compiler for Fortran", ()),
}
_ELF = {3: "i386", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
_ELF |= {243: "riscv64", 258: "loongarch64"}
_MACH_O = {7: "x86_64", 12: "aarch64"}
_SAME = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "ppc64", "i686": "i386"}
_SAME |= {"armv6l": "arm", "armv7l": "arm"}
_MAY_RUN = ("", ".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".py", ".pl", ".so", ".o", ".exe")
_CHANGES_PATH = r"(?m)(^|[\s;&|])(module|ml|source|\.|spack|conda|mamba|eval)\s|PATH="
_TELLING = {*_MAY_RUN, *(suffix for _, suffixes in _LANGUAGES.values() for suffix in suffixes)}


def could_matter(name: bytes, mode: int) -> bool:
    """A quick way to leave the data files of a large tree out of `warnings`."""
    stem, dot, suffix = name.rpartition(b"/")[2].rpartition(b".")
    return bool(mode & 0o111) or not stem or (dot + suffix).decode("latin-1").lower() in _TELLING


def warnings(description: Description, files: Iterable[tuple[bytes, bytes]]) -> list[str]:
    """For the description, and for `files`: each one's name, and where it is on this machine."""
    facts = probe.remembered(description.folder, description.remote)
    machine = facts.machine if facts else None
    listed = [(os.fsdecode(name), os.fsdecode(path)) for name, path in files]
    found = list(_about_files(listed, machine))
    if machine and not description.job.rehearsal:
        host, job = description.remote.host, description.job
        suffixes = {os.path.splitext(name)[1].lower() for name, _ in listed}
        found += _about_scheduler(job, machine, host)
        found += _about_tools(job, suffixes, machine, host)
        each = (_about_resources(own, machine, host) for own in job.shapes().values())
        found += dict.fromkeys(text for texts in each for text in texts)
    return [printable(text) for text in found]


def _about_files(files: list[tuple[str, str]], machine: Machine | None) -> Iterator[str]:
    scripts, foreign = [], defaultdict(list)
    for name, path in files:
        head = _head(path)
        if head.removeprefix(b"\xef\xbb\xbf").startswith(b"#!"):
            scripts += [name] if head.partition(b"\n")[0].endswith(b"\r") else []
        elif machine and (built := _built_for(head)) and not _runs_on(*built, machine):
            foreign[" on ".join(filter(None, built))].append(name)
    if scripts:
        yield (
            f"{some(scripts)}: the `#!` line ends in CRLF, so the far end will not find the "
            "interpreter. Save it with LF line ends; rvce sends it as it is."
        )
    for kind, names in foreign.items():
        assert machine
        yield (
            f"{some(names)}: built for {kind}, but the far end is {machine.os} on "
            f"{machine.architecture}. Make it in [build], and list it in [ignore]."
        )


def _head(path: str) -> bytes:
    """The start of a file that could be run or linked; data files are not opened."""
    try:
        mode = os.stat(path).st_mode
        suffix = os.path.splitext(path)[1].lower()
        if stat.S_ISREG(mode) and (mode & 0o111 or suffix in _MAY_RUN or os.name == "nt"):
            with open(path, "rb", buffering=0) as file:
                return file.read(1024)
    except OSError:
        pass  # the sync reports it
    return b""


def _built_for(head: bytes) -> tuple[str, str] | None:
    """A program's system and architecture, either of which may be unknown."""
    if head.startswith(b"\x7fELF") and len(head) >= 20:
        number = int.from_bytes(head[18:20], "big" if head[5] == 2 else "little")
        return ("", _ELF[number]) if number in _ELF else None
    if head.startswith(b"\xcf\xfa\xed\xfe") and len(head) >= 8:
        return "macOS", _MACH_O.get(head[4], "")
    signature = int.from_bytes(head[60:64], "little")
    if head.startswith(b"MZ") and head[signature : signature + 4] == b"PE\0\0":
        return "Windows", ""
    return None


def _runs_on(system: str, architecture: str, machine: Machine) -> bool:
    own = _SAME.get(machine.architecture, machine.architecture)
    if machine.os == "Darwin":
        return system == "macOS"
    return not system and (own in (architecture, "") or (own, architecture) == ("x86_64", "i386"))


def _about_scheduler(job: JobSpec, machine: Machine, host: str) -> Iterator[str]:
    needed = CLUSTERS[job.backend or ""].submit if _is_cluster(job) else None
    if needed and machine.programs.get(needed) is False:
        yield f"`backend = {job.backend}`, but {host} has no `{needed}`"
    if not job.backend and machine.scheduler and host != "local":
        yield (
            f"{host} has a scheduler, so [remote] must say `backend = {machine.scheduler}`, "
            "or `backend = builtin` to run on the login node"
        )


def _about_tools(job: JobSpec, suffixes: set[str], machine: Machine, host: str) -> Iterator[str]:
    """The probe does not run `[setup]`, so nothing is said of a job that loads its own tools."""
    scripts = [job.setup, job.build]
    if not _is_cluster(job):  # a cluster's nodes may have what its login node lacks
        scripts += [job.run or "", *(step.script for step in job.steps)]
    text = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(scripts))
    if "PATH" in job.env or re.search(_CHANGES_PATH, text):
        return
    command = r"(?m)(?:^|[;&|(]|\b(?:then|do|time|exec)\s|\b(?:CC|CXX|FC)=)[ \t]*([\w+]+)(?=\s|$)"
    named = {*re.findall(command, text), *(job.env.get(variable) for variable in _LANGUAGES)}
    starters = {"mpi": None if starts_ranks(job.backend) else "mpiexec", "pvm": "pvmd"}
    named.add(starters.get(job.parallel or ""))
    missing = [f"`{name}`" for name, has in machine.programs.items() if name in named and not has]
    for variable, (what, endings) in _LANGUAGES.items():
        compiled = named & {"make", "cmake", "ninja", "meson"} and suffixes.intersection(endings)
        used = compiled or re.search(rf"\$\{{?{variable}\b(?!:?[-=])", text)
        if used and variable not in machine.compilers and variable not in job.env:
            missing.append(f"{what} (${variable})")
    for what in missing:
        yield f"{host} has no {what}; load it in [setup], or install it there"


def _is_cluster(job: JobSpec) -> bool:
    return job.backend in CLUSTERS


def _about_resources(job: JobSpec, machine: Machine, host: str) -> Iterator[str]:
    asked = job.resources
    if asked.disk and asked.disk > machine.free_disk and not _is_cluster(job):
        free = size_text(machine.free_disk)
        yield f"the job asks for {size_text(asked.disk)} of disk, but {host} has {free} free"
    nodes: Nodes | None = Nodes(1, machine.cpus, machine.cpus, machine.memory, machine.gpus)
    one = host
    if _is_cluster(job) or (machine.scheduler and not job.backend and host != "local"):
        nodes, one = machine.nodes, f"the largest node of {host}"
    if nodes is None:
        return
    cpus = asked.total_cpus
    for amount, most, noun, holder in (
        (asked.nodes or 1, nodes.count, "node", host),
        (cpus, nodes.all_cpus, "CPU", host),
        ((asked.cpus or 1) * (cpus <= nodes.all_cpus), nodes.cpus, "CPU", one),
        (asked.gpus or 0, nodes.gpus, "GPU", one),
    ):
        if amount > most:
            yield f"the job asks for {plural(amount, noun)}, but {holder} has {most or 'none'}"
    if asked.memory and asked.memory > nodes.memory > 1 << 20:  # Slurm's default is 1 MB
        has = size_text(nodes.memory)
        yield f"the job asks for {size_text(asked.memory)} of memory, but {one} has {has}"
