"""Finds the job's processes on this node, and what each has used by itself."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import sys
import time
from typing import NamedTuple

from rvce.core.secrets import mask_text
from rvce.core.storage.process import read_proc, read_stat
from rvce_server.system import processes

PROPORTIONAL = os.path.exists("/proc/self/smaps_rollup")  # since Linux 4.14
_TICK = 1000 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_LONGEST_COMMAND = 240
_WEIGH_EVERY = 0.9  # seconds; writing to a shared page changes a share, but no resident size

_ByThread = dict[str, tuple[int, int]]  # bytes read and written


class Usage(NamedTuple):
    pid: int
    started: int  # milliseconds after the boot
    name: str
    command: str
    cpu: int  # milliseconds
    memory: int  # KiB, as are the rest
    read: int
    written: int


class Finder:
    """Finds the job's processes: those whose environment names the trace's folder, and children.

    That holds wherever a scheduler, mpiexec or pvmd starts them.
    """

    def __init__(self, folder: str) -> None:
        self._mark = os.fsencode(f"\0RVCE_TRACE={folder}\0")
        self._node = os.fsencode(os.environ.get("SLURMD_NODENAME", ""))
        self._ours: set[int] = set()
        self._looks: dict[int, int] = {}
        self._moved: dict[tuple[int, int], _ByThread] = {}
        self._sizes: dict[int, int] = {}  # roughly, when they were last weighed
        self._shares: dict[int, int] = {}
        self._weighed_at = 0.0

    def sample(self) -> list[Usage]:
        alive = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
        self._ours.intersection_update(alive)
        self._looks = {pid: self._looks.get(pid, 0) + 1 for pid in alive}
        for pid in alive:
            # A stranger is looked at twice, since it may have been between fork and exec.
            if pid not in self._ours and self._looks[pid] <= 2 and self._belongs(pid):
                self._ours.add(pid)
        shares = self._weigh()
        self._moved = {key: moved for key, moved in self._moved.items() if key[0] in shares}
        return [usage for pid, share in shares.items() if (usage := self._usage(pid, share))]

    def _weigh(self) -> dict[int, int]:
        """Each one's share of memory. That walks its pages, so a recent figure may be kept."""
        sizes = {pid: stat.resident_pages >> 8 for pid in self._ours if (stat := read_stat(pid))}
        if sizes != self._sizes or time.monotonic() > self._weighed_at + _WEIGH_EVERY:
            self._sizes, self._weighed_at = sizes, time.monotonic()
            # All are weighed first: one that ends meanwhile leaves its share to those after it.
            self._shares = {pid: processes.own_memory(pid, sys.maxsize) for pid in sorted(sizes)}
        return self._shares

    def _usage(self, pid: int, share: int) -> Usage | None:
        stat = read_stat(pid)
        if not stat or stat.zombie or not stat.resident_pages:
            return None
        started, cpu = round(stat.start_ticks * _TICK), round(stat.cpu_ticks * _TICK)
        memory = min(share, stat.resident_pages * _PAGE) >> 10
        moved = _own_io(pid, self._moved.setdefault((pid, started), {}))
        command = _command(read_proc(pid, "cmdline"))
        return Usage(pid, started, stat.name, command, cpu, memory, *moved)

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


def _own_io(pid: int, threads: _ByThread) -> tuple[int, int]:
    """KiB read and written. `threads` keeps the figures of those that have ended.

    The kernel's figure for the whole process takes in each child that it reaps.
    """
    with contextlib.suppress(OSError):  # it has just ended
        for thread in os.listdir(f"/proc/{pid}/task"):
            # Empty on a kernel without I/O accounting.
            if words := read_proc(pid, f"task/{thread}/io").split():
                threads[thread] = int(words[1]), int(words[3])
    read, written = map(sum, zip((0, 0), *threads.values()))
    return read >> 10, written >> 10


@functools.lru_cache(maxsize=1024)
def _command(line: bytes) -> str:
    """A long one loses its middle, since the file that it works on often comes last."""
    words = line.decode(errors="replace").rstrip("\0").split("\0")
    text, half = mask_text(shlex.join(words) if words[1:] else words[0]), _LONGEST_COMMAND // 2
    return text if len(text) <= _LONGEST_COMMAND else f"{text[:half]} ... {text[-half:]}"
