"""Finding a job's processes on this node, and reading what they have used, from Linux's /proc.

A process belongs to the job if its environment names the trace's folder, or its parent belongs.
That holds wherever a scheduler, mpiexec or pvmd starts it.
"""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

_TICK = 1000 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE") >> 10


class Usage(NamedTuple):
    pid: int
    started: int  # milliseconds after the boot
    name: str
    cpu: int  # milliseconds
    memory: int  # KiB, as are the rest
    read: int
    written: int


class Finder:
    def __init__(self, folder: str) -> None:
        self._mark = os.fsencode(f"\0RVCE_TRACE={folder}\0")
        self._node = os.fsencode(os.environ.get("SLURMD_NODENAME", ""))
        self._ours: set[int] = set()
        self._looks: dict[int, int] = {}

    def sample(self) -> list[Usage]:
        alive = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
        self._ours.intersection_update(alive)
        self._looks = {pid: self._looks.get(pid, 0) + 1 for pid in alive}
        found = []
        for pid in alive:
            with contextlib.suppress(OSError, IndexError):  # it ended, or is somebody else's
                # A stranger is looked at twice, since it may have been between fork and exec.
                if pid in self._ours or (self._looks[pid] <= 2 and self._belongs(pid)):
                    self._ours.add(pid)
                    found += _usage(pid)
        return found

    def _belongs(self, pid: int) -> bool:
        environment = b"\0" + _read(pid, "environ")
        if self._mark not in environment:
            return int(_read(pid, "stat").rpartition(b")")[2].split()[1]) in self._ours
        # Several Slurm nodes may be one machine.
        node = environment.partition(b"\0SLURMD_NODENAME=")[2].partition(b"\0")[0]
        return not (node and self._node) or node == self._node


def _usage(pid: int) -> list[Usage]:
    head, _, tail = _read(pid, "stat").rpartition(b")")
    fields = tail.split()
    if fields[0] in b"ZX":
        return []
    moved = [0, 0]
    with contextlib.suppress(OSError):  # a kernel without I/O accounting
        moved = [int(line.split()[1]) >> 10 for line in _read(pid, "io").splitlines()[:2]]
    name = head.partition(b"(")[2].decode(errors="replace")
    cpu = round((int(fields[11]) + int(fields[12])) * _TICK)
    return [Usage(pid, round(int(fields[19]) * _TICK), name, cpu, int(fields[21]) * _PAGE, *moved)]


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
