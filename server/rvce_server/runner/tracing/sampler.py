"""Samples the job's processes on one node, and reads the samples back.

Each round is one journal record, so a killed sampler loses nothing. Past its share of the size
cap it keeps only each process's totals, in a file that it replaces.
"""

from __future__ import annotations

import dataclasses
import os
import socket
import sys
import time
from array import array
from pathlib import Path
from typing import NamedTuple

from rvce.core.model import trace
from rvce.core.model.trace import ProcessRecord
from rvce.core.storage import durable, journal
from rvce.core.storage.process import read_proc, read_stat
from rvce.core.storage.records import Record
from rvce_server.runner.tracing import notes

_QUICKEST = 0.1  # a young job is sampled more often, so that a short one has a chart too
_ROW = 5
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
    """Finds the job's processes: those whose environment names the trace's folder, and children.

    That holds wherever a scheduler, mpiexec or pvmd starts them.
    """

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


class _Round(Record, kind="round"):
    """`blob` has a row for each process: its index, then its CPU, memory, reads and writes."""

    at: float
    named: tuple[tuple[int, int, str, float], ...] = ()  # index, pid, name and start of the new
    blob: bytes = b""


class _Totals:
    """What each process has used so far."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._indexes: dict[tuple[int, int], int] = {}
        self.totals: dict[int, ProcessRecord] = {}

    def enter(self, found: list[Usage], now: float) -> _Round:
        named, rows = [], array("q")
        booted = now - time.clock_gettime(time.CLOCK_BOOTTIME)
        for usage in found:
            index = self._indexes.setdefault((usage.pid, usage.started), len(self._indexes))
            old = self.totals.get(index)
            began = old.began if old else round(min(now, booted + usage.started / 1e3), 3)
            if not old or old.name != usage.name:
                named.append((index, usage.pid, usage.name, began))
            peak = max(usage.memory << 10, old.memory if old else 0)
            self.totals[index] = ProcessRecord(
                *(self._node, usage.pid, usage.name, began, now, usage.cpu / 1e3, peak),
                *(usage.read << 10, usage.written << 10),
            )
            rows.extend((index, *usage[3:]))
        return _Round(now, tuple(named), rows.tobytes())


def main() -> None:
    """Sample until it is ended or orphaned. The arguments are the folder, interval and room."""
    folder, interval, room = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    try:
        if durable.create_file(folder / f"sampler.{node}", b"", flush=False):
            _sample(folder, node, interval, room)
    except OSError as error:
        notes.warn(folder, f"sampling stopped early: {durable.file_error(error)}")


def _sample(folder: Path, node: str, interval: float, room: int) -> None:
    finder, totals, path = Finder(str(folder)), _Totals(node), folder / f"samples.{node}"
    parent, began, full = os.getppid(), time.monotonic(), False
    while os.getppid() == parent:
        if found := finder.sample():
            entry = totals.enter(found, round(time.time(), 3))
            if full:
                journal.rewrite(folder / f"totals.{node}", *totals.totals.values(), flush=False)
            else:
                journal.append(path, entry, flush=False)
                full = path.stat().st_size >= room
        time.sleep(min(interval, max(_QUICKEST, (time.monotonic() - began) / 8)))


def read_processes(folder: Path) -> list[ProcessRecord]:
    found: list[ProcessRecord] = []
    for path in sorted(folder.glob("samples.*")):
        node = path.name.partition(".")[2]
        detailed = _read_node(node, journal.read(path, [_Round]))
        for total in journal.read(folder / f"totals.{node}", [ProcessRecord]):
            old = detailed.get((total.pid, total.began), total)
            cut = old is total or total.ended > old.ended
            detailed[total.pid, total.began] = dataclasses.replace(
                total, cut=cut, planes=old.planes, blob=old.blob
            )
        found += detailed.values()
    return found


def _read_node(node: str, rounds: list[_Round]) -> dict[tuple[int, float], ProcessRecord]:
    names: dict[int, tuple[int, str, float]] = {}
    series: dict[int, array[int]] = {}
    for entry in rounds:
        names.update((index, (pid, name, began)) for index, pid, name, began in entry.named)
        rows = array("q", entry.blob)
        for start in range(0, len(rows), _ROW):
            index, rows[start] = rows[start], round(entry.at * 1e3)
            series.setdefault(index, array("q")).extend(rows[start : start + _ROW])
    packed = [_pack(node, *names[index], rows) for index, rows in series.items() if index in names]
    return {(process.pid, process.began): process for process in packed}


def _pack(node: str, pid: int, name: str, began: float, rows: array[int]) -> ProcessRecord:
    at, cpu, _, read, written = rows[-_ROW:]
    before = array("q", [round(began * 1e3), 0, 0, 0, 0]) + rows
    changes = array("q", map(int.__sub__, rows, before))
    planes, blob = trace.to_planes(changes.tobytes(), trace.SAMPLE)
    totals = (cpu / 1e3, max(rows[2::_ROW]) << 10, read << 10, written << 10)
    return ProcessRecord(node, pid, name, began, at / 1e3, *totals, planes=planes, blob=blob)
