"""Finding a job's processes on this node, and reading what they have used, from Linux's /proc.

A process belongs to the job if its environment names the trace's folder, or its parent belongs.
That holds wherever a scheduler, mpiexec or pvmd starts it.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from rvce.core.storage.process import read_proc, read_stat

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
            # A stranger is looked at twice, since it may have been between fork and exec.
            if pid in self._ours or (self._looks[pid] <= 2 and self._belongs(pid)):
                self._ours.add(pid)
                found += _usage(pid)
        return found

    def _belongs(self, pid: int) -> bool:
        if not os.access(f"/proc/{pid}/environ", os.R_OK):  # it ended, or is somebody else's
            return False
        environment = b"\0" + read_proc(pid, "environ")
        if self._mark not in environment:
            stat = read_stat(pid)
            return stat is not None and stat.parent in self._ours
        # Several Slurm nodes may be one machine.
        node = environment.partition(b"\0SLURMD_NODENAME=")[2].partition(b"\0")[0]
        return not (node and self._node) or node == self._node


def _usage(pid: int) -> list[Usage]:
    stat = read_stat(pid)
    if not stat or stat.zombie:
        return []
    io = read_proc(pid, "io").splitlines()[:2]  # empty on a kernel without I/O accounting
    moved = [int(line.split()[1]) >> 10 for line in io] or [0, 0]
    started, cpu = round(stat.start_ticks * _TICK), round(stat.cpu_ticks * _TICK)
    return [Usage(pid, started, stat.name, cpu, stat.resident_pages * _PAGE, *moved)]
